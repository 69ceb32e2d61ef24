"""Made-up RVTools exports, saved in the ways that RVTools and spreadsheets save them."""

import csv

import xlsxwriter


def host(name, cluster="Prod", **more):
    size = {"Speed": 2000, "# CPU": 2, "Cores per CPU": 4, "# Cores": 8, "# Memory": 65536}
    return {"Host": name, "Datacenter": "DC", "Cluster": cluster} | size | more


def vm(name, on, **more):
    state = {"VM": name, "Powerstate": "poweredOn", "Template": "False"}
    return state | {"CPUs": 2, "Memory": 4096, "Host": on} | more


def grid(records):
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([record.get(key, "") for key in header] for record in records)]


def save_csv(folder, encoding="utf-8", delimiter=",", **tabs):
    folder.mkdir(exist_ok=True)
    for name, records in tabs.items():
        with open(folder / f"RVTools_tab{name}.csv", "w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(grid(records))
    return folder


def save_workbook(path, corner=(0, 0), **sheets):
    """Each sheet is a list of records, or of rows."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for n, row in enumerate(grid(rows) if rows and isinstance(rows[0], dict) else rows):
                sheet.write_row(corner[0] + n, corner[1], row)
    return path

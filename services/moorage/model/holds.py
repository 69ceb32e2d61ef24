"""The keys of the table `holds`: `OWNER/NODE`, where the owner is a plan or a reservation."""

from moorage.model.entities import Request


def plan_key(plan: str, node_id: str) -> str:
    return f"{plan}/{node_id}"


def reservation_key(holder: Request, node_id: str) -> str:
    return f"for{holder.order}/{node_id}"


def is_reservation(key: str) -> bool:
    return not owner_of(key).isdigit()


def owner_of(key: str) -> str:
    return key.partition("/")[0]


def node_of(key: str) -> str:
    return key.partition("/")[2]

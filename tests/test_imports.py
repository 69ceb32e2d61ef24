import grimp


def test_no_modules_import_each_other_in_a_circle_even_for_types():
    graph = grimp.build_graph("moorage", "moorage_schemas", cache_dir=None)
    circles = [
        (module, imported)
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
        if graph.chain_exists(importer=imported, imported=module)
    ]
    assert not circles

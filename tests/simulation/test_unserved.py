from moorage.simulation.unserved import unserved


def test_an_idle_node_does_not_make_up_for_a_hot_one():
    assert unserved([3, 4, 1, 50], [0, 0, 1, -1], [5, 5, 5]) == 2
    assert unserved([], [], []) == 0

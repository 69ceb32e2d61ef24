"""The isolation `none`, which sets no limits."""

from moorage.agent.ports import Json, Setup


class NoIsolation:
    """Work uses whatever it can get of the host."""

    def __init__(self, setup: Setup) -> None:
        pass

    def confine(self, work: Json) -> Json:
        return {}

    def free(self, work: Json) -> None:
        pass

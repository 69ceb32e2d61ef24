"""Records that Kafka once had and has no more, and what follows from that."""

from typing import NamedTuple

from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS, STATE
from moorage.model.teams import TEAM_PREFIX

_OUTCOMES = {
    REQUESTS: "Any command among them that has no answer must be sent again.",
    COMMANDS: f"Those that were not decided are read again from {REQUESTS}.",
    PROPOSALS: "Those that were not committed are made again.",
    EVENTS: "They are published again.",
    STATE: "They are written again.",
}


class Loss(NamedTuple):
    topic: str
    partition: int
    start: int
    end: int
    is_retention: bool = False
    """They were deleted from the start of the log, not lost from its end."""
    leaves_gap: bool = False
    """They are events, and some were too old to be published again."""

    @property
    def _kind(self) -> str:
        return REQUESTS if self.topic.startswith(TEAM_PREFIX) else self.topic

    @property
    def is_mended(self) -> bool:
        """Whether users are sure to have missed nothing."""
        return self._kind != REQUESTS and not self.leaves_gap

    def __str__(self) -> str:
        what = f"offsets {self.start} to {self.end - 1} of {self.topic}, partition {self.partition}"
        if self.is_retention:
            cause = f"Kafka deleted {what}, before they were handled."
        else:
            cause = f"Kafka has lost {what}, as in a power cut."
        if self.leaves_gap:
            return (
                f"{cause} Only the latest are published again: a consumer that meets a gap in "
                "seq must start again from a snapshot."
            )
        return f"{cause} {_OUTCOMES[self._kind]}"

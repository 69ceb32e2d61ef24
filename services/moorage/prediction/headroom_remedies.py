"""Remedies for a request that has room, and waits for the pool's headroom."""

from __future__ import annotations

from moorage.prediction.draft import Draft
from moorage.prediction.new_nodes import description, new_names
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.headroom.advice import (
    MOST_NEW_NODES,
    model_node,
    spare_labels,
    spares_in_words,
)
from moorage.scheduling.obstacles import NoHeadroom


def add_spares(draft: Draft) -> None:
    state, added = draft.state, 0
    headroom = state.settings.headroom
    if not (headroom and (model := model_node(state, draft.request.spec))):
        return
    for name in new_names(state):
        if added == MOST_NEW_NODES or not _lacks_headroom(draft):
            break
        fields = description(model) | {"labels": spare_labels(model, headroom, name)}
        draft.send("node", id=name, **fields)
        added += 1
    if added:
        draft.say(
            f"add {spares_in_words(added, model, headroom)}{' as headroom' * bool(draft.steps)}"
        )


def give_up_headroom(draft: Draft) -> None:
    if _lacks_headroom(draft):
        draft.send("configure", headroom={"failures": 0})
        draft.say("keep no headroom")


def _lacks_headroom(draft: Draft) -> bool:
    if not draft.state.settings.headroom or draft.has_started:
        return False
    obstacles = diagnose(draft.selector, draft.request).obstacles
    return any(isinstance(each, NoHeadroom) for each in obstacles)

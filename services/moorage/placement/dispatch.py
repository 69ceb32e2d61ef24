"""Hands each command to its handler or its controller."""

from __future__ import annotations

from typing import assert_never

from moorage.model import commands as c
from moorage.model import plan_requests as asked
from moorage.model.terms import read_spec
from moorage.model.wire import Command
from moorage.placement import connected
from moorage.placement.authorisation import TOKEN_COMMANDS, authorise
from moorage.placement.handlers import (
    adoption,
    agents,
    given_plans,
    imports,
    lifecycle,
    nodes,
    requests,
    settings,
    tokens,
)
from moorage.placement.manager import ControllerManager
from moorage.placement.rejection import Rejection, name_command
from moorage_schemas.commands.tokens import ACCESS_POOL


def dispatch(manager: ControllerManager, command: Command) -> None:
    """Raises Rejection, after which the caller undoes what was changed."""
    state, selector, subject = manager.state, manager.selector, command.id
    if command.by or state.pool == ACCESS_POOL or command.kind in TOKEN_COMMANDS:
        command = authorise(state, command)
    body = c.read_body(command)
    if (connector := state.settings.connector) and not manager.is_rehearsal:
        connected.require_possible(state, connector, body)
    match body:  # the commonest first
        case c.Place():
            if '"source"' in body.text and (source := read_spec(body.text)[0].source):
                imports.place(manager.scheduler, command, body.text, source)
            else:
                requests.place(manager.scheduler, command, subject, body.text)
        case c.Release():
            lifecycle.end(state, subject, body.index, "released")
        case c.DescribeNode() if "source" in body.fields:
            imports.describe_node(manager.importing, subject, body.fields)
        case c.DescribeNode():
            if not body.fields.get("keep"):  # as an agent's is
                manager.moves.try_again(node=subject)
            nodes.describe(selector, subject, body)
        case c.Heartbeat():
            manager.heartbeats.beat(body, command.origin)
        case c.Adopt() if "source" in body.fields:
            imports.adopt(manager.importing, manager.facts, command, body.fields)
        case c.Adopt():
            adoption.adopt(manager.facts, command, body)
        case c.MoveDone():
            manager.moves.settle(body.move, "done")
        case c.MoveFailed():
            manager.moves.settle(body.move, "failed", body.detail)
        case c.Planned():
            _take_plan(manager, subject, body)
        case c.PlaceSpec():
            requests.place_spec(manager.scheduler, command, body)
        case c.Forget():
            lifecycle.end(state, subject, None, "forgotten")
        case c.Prune():
            imports.prune(manager.importing, manager.scheduler, manager.moves, body)
        case c.Update():
            with manager.failovers.keeping_headroom():
                requests.update(state, command, body)
            manager.moves.try_again(subject)
        case c.Stop():
            lifecycle.stop(state, subject, body.index)
        case c.Start():
            lifecycle.start(state, subject, body.index)
            manager.restarts.end_back_off(state.requests[subject])
        case c.Scale():
            lifecycle.scale(state, subject, body.count)
        case c.Resize():
            manager.resizes.resize(subject, body)
            manager.moves.try_again(subject)
        case c.Cordon():
            nodes.set_cordoned(state, body.node, True)
            manager.moves.try_again(node=body.node)
            if body.away_for is not None:
                manager.fences.expect_absence(body.node, body.away_for)
        case c.Uncordon():
            nodes.set_cordoned(state, body.node, False)
            manager.moves.try_again(node=body.node)
        case c.RemoveNode():
            nodes.remove(state, body.node)
        case c.NodeDown():
            manager.fences.require_unheard(body)
            manager.failovers.node_down(body)
        case c.CheckFences():
            manager.fences.check()
        case c.FenceFailed():
            manager.fences.note_failure(body)
        case c.Drain():
            manager.drains.drain(body, command.ref)
            manager.moves.try_again(node=() if body.dry_run else body.node)
            if body.moves:
                given_plans.drain(manager, body)
        case c.Move():
            manager.moves.move(subject, body)
        case c.Rebalance() if body.moves:
            given_plans.rebalance(manager, body, command.ref)
        case c.Rebalance():
            manager.rebalancing.rebalance(body, command.ref)
        case c.CheckFailover():
            manager.failover_checks.check(body.scope)
        case c.Configure():
            settings.configure(state, body)
        case c.Tenant():
            settings.set_tenant(state, subject, body)
        case c.CreateToken():
            tokens.create(state, subject, body)
        case c.RevokeToken():
            tokens.revoke(state, subject)
        case c.RemovePool():
            settings.remove_pool(state)
        case c.StartFailed():
            manager.restarts.start_failed(subject, body)
        case c.Stopped():
            manager.stops.confirm(subject, body)
        case c.Exited():
            manager.restarts.exited(subject, body)
        case c.ActionFailed():
            agents.action_failed(state, subject, body)
        case c.Report():
            agents.report(state, body)
            manager.stops.note_seen(body.node)
            if body.reconciled:
                manager.reconciling.note_reconciled(body.node)
        case c.Found():
            adoption.found(selector, subject, body)
        case c.Observed():
            manager.facts.observed(subject, body)
        case c.Schedule():
            manager.batches.take_part(command, body)
        case c.Solved():
            manager.batches.take_answer(subject, body)
        case c.Usage():
            state.emit("accepted")
        case c.Forecasts():
            manager.forecasts.take(body)
        case c.Invalid():
            raise Rejection("invalid", body.detail)
        case _:
            assert_never(body)
    name_command(state, command)


def _take_plan(manager: ControllerManager, key: str, answer: asked.PlanAnswer) -> None:
    if manager.importing.is_under_way and not manager.is_rehearsal:
        return  # it is asked for anew afterwards
    match request := manager.searches.close(key, answer):
        case asked.ForRoom():
            manager.making_room.take_answer(request, answer)
        case asked.ForDrain():
            manager.drains.take_answer(request, answer)
        case asked.ForDrainPreview():
            manager.drains.take_preview(request, answer)
        case asked.ForResize():
            manager.resizes.take_answer(request, answer)
        case asked.ForBalance() | asked.ForConsolidation() | asked.ForRepair():
            manager.rebalancing.take_answer(request, answer)
        case asked.ForFailover():
            manager.failover_checks.take_answer(request, answer)
        case None:
            pass  # a repeat, or the answer to a request that was never committed
        case _:
            assert_never(request)

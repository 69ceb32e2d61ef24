#!/bin/sh
# Runs a fence agent's tool without the flags whose values are stand-ins. See secrets.py.
left=$#
while [ "$left" -gt 0 ]; do
    if [ "${2-}" = "$FENCE_STAND_IN" ]; then
        shift 2
        left=$((left - 2))
    else
        set -- "$@" "$1"
        shift
        left=$((left - 1))
    fi
done
exec "$FENCE_TOOL" $FENCE_FLAGS "$@"

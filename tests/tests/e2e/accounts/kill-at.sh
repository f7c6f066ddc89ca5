#!/usr/bin/env bash
# Runs a command, and kills it and all its children just before the Nth rename that any of them makes.
# It prints "killed" if it came to that.
# Usage: kill-at.sh N COMMAND...
set -euo pipefail
calls=rename,renameat,renameat2
trace=$(mktemp -p /var)
# strace counts for each process alone, so it only holds up each call, and the counting is done here.
setsid strace -qq -f -o "$trace" -e signal=none -e "trace=$calls" -e "inject=$calls:delay_enter=20000" "${@:2}" >&2 &
while kill -0 $! 2>/dev/null; do
    if (($(grep -c 'rename.*(' "$trace") >= $1)); then
        kill -KILL -- -$! && echo killed
        break
    fi
done
wait $! 2>/dev/null || true

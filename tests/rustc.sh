#!/usr/bin/env bash
# A wrapper for rustc, with which CI links the programs at a fixed address. A debug build otherwise
# spends most of its start on a quarter of a million relocations, and the tests start thousands.
case " $* " in
*" --crate-type bin "* | *" --test "*) exec "$@" -C relocation-model=static ;;
*) exec "$@" ;;
esac

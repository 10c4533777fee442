"""Keeps credentials out of the command line, which every local user can read."""

import os
import sys

from kgdb.db.address import DatabaseAddress, is_address

TOKEN_OPTION = "--token"


def protect_command_line() -> None:
    """Reject an address that contains a password, and move `serve --token` to the environment.

    Call this before parsing, since the parser's errors would echo a misplaced address.
    """
    arguments = sys.argv[1:]
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--uri=") else argument
        if is_address(value):
            DatabaseAddress(value)
    if arguments[:1] == ["serve"] and os.name == "posix":
        _move_token_to_environment(arguments)


def _move_token_to_environment(arguments: list[str]) -> None:
    """Re-execute the command in this process, with the token in KGDB_TOKEN instead of argv."""
    for index, argument in enumerate(arguments):
        option, equals, value = argument.partition("=")
        if option == TOKEN_OPTION and (equals or arguments[index + 1 :]):
            os.environ["KGDB_TOKEN"] = value if equals else arguments[index + 1]
            remaining = arguments[:index] + arguments[index + (1 if equals else 2) :]
            os.execv(
                sys.executable, [sys.executable, *sys.orig_argv[1 : -len(arguments)], *remaining]
            )

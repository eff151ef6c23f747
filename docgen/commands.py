"""The page of the commands, from their help and the details in commands.md."""

import inspect
import re
import textwrap

import click

from mpi_minimax._cli import cli

from .text import HERE, listed, page_of, require_same, table


def page() -> str:
    root = click.Context(cli, info_name="mpi-minimax")
    # commands.md has a heading for each command, in the page's order, and then other sections.
    written = (HERE / "commands.md").read_text(encoding="utf-8")
    opening, *parts = re.split(r"(?m)^## (.+)\n", written)
    details = dict(zip(parts[::2], parts[1::2], strict=True))
    named = {name: cli.get_command(root, name) for name in cli.list_commands(root)}
    commands = {name: command for name, command in named.items() if command and not command.hidden}
    names = [heading for heading in details if heading.islower()]
    require_same("commands.md", commands, names)

    jobs = [(f"[`{name}`](#{name})", commands[name].get_short_help_str(200)) for name in names]
    blocks = [opening, table(("command", "job"), jobs)]
    for heading, text in details.items():
        blocks.append(f"## {heading}")
        if heading in commands:
            blocks += _help(click.Context(commands[heading], root, heading))
        blocks.append(text)
    return page_of("the commands' help and docgen/commands.md", *blocks)


def _help(context: click.Context) -> list[str]:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    blocks = [f"```text\n{usage}\n```"]
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.lstrip().startswith("\b"):  # click's mark of text that it must not wrap
            example = textwrap.dedent(paragraph.partition("\b")[2]).strip()
            blocks.append(f"```text\n{example}\n```")
        else:
            blocks.append(paragraph)
    options = [_row(param, context) for param in command.params if isinstance(param, click.Option)]
    return [*blocks, table(("option", "takes", "default", "meaning"), options)]


def _row(option: click.Option, context: click.Context) -> tuple[str, str, str, str]:
    meaning, _, default = (option.help or "").partition("[default: ")
    default = default.removesuffix("]") or option.get_help_extra(context).get("default", "")
    names = listed([*option.opts, *option.secondary_opts])
    return names, _takes(option, context), "required" if option.required else default, meaning


def _takes(option: click.Option, context: click.Context) -> str:
    if option.is_flag:
        return ""
    if isinstance(option.type, click.Choice):
        return listed(option.type.choices, "or")
    if isinstance(option.type, click.IntRange):
        least, most = option.type.min, option.type.max
        return f"{least} or more" if most is None else f"{least} to {most:,}"
    return f"`{option.make_metavar(context)}`"

"""`rlrun status`"""

import json
import sys
import time
from pathlib import Path

from rich.console import Console, ConsoleDimensions, Group
from rich.live import Live
from rich.text import Text

from rlrun.errors import UsageError
from rlrun.results.status import COLOURS, Overview, overview, sweep_line, table, tally
from rlrun.runs.console import counted, printable

SECONDS_BETWEEN_POLLS = 2


def show_status(folders: list[Path], as_json: bool, watch: bool) -> None:
    folders = folders or [Path("runs") if Path("runs").is_dir() else Path()]
    if as_json and watch:
        raise UsageError("--watch is for a terminal, and --json for a program. Give only one of them.")
    screen = Console(file=sys.stdout, markup=False, highlight=False, emoji=False)
    if as_json:
        print(json.dumps(overview(folders).to_dict()))
    elif not watch:
        _print(screen, _lines(overview(folders), folders))
    elif screen.is_terminal and not screen.is_dumb_terminal:
        with Live(console=screen, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
            while True:
                live.update(Group(*_lines(overview(folders), folders, screen.size)), refresh=True)
                time.sleep(SECONDS_BETWEEN_POLLS)
    else:
        while True:
            _print(screen, [*_lines(overview(folders), folders), Text()])
            time.sleep(SECONDS_BETWEEN_POLLS)


def _print(screen: Console, lines: list[Text]) -> None:
    if screen.is_terminal:
        screen.print(Text("\n").join(lines), soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines), flush=True)


def _lines(found: Overview, folders: list[Path], size: ConsoleDimensions | None = None) -> list[Text]:
    runs = found.all_runs()
    if not runs and not found.sweeps:
        return [Text(printable(f"There are no runs in {', '.join(map(str, folders))}."))]
    notes = [Text(), Text(f"{counted(len(runs), 'run')}: {tally(runs)}")]
    for sweep in found.sweeps:
        state = (sweep.status, COLOURS[sweep.status])
        notes.append(Text.assemble(printable(f"Sweep {sweep.path}: "), state, f", {sweep_line(sweep)}"))
    for run in runs:
        if run.error:
            reason = run.error.strip().partition("\n")[0]
            notes.append(Text(printable(reason if run.status == "unreadable" else f"{run.path}: {reason}"), "red"))
    if commands := list(filter(None, [run.command for run in found.runs] + [each.command for each in found.sweeps])):
        notes += [Text("To continue:"), *(Text(printable(f"  {command}")) for command in commands)]
    rows = [(str(run.path), run) for run in runs]
    if size is None:
        return table(rows, "folder") + notes
    return table(rows, "folder", max(size.height // 2, size.height - len(notes) - 3), size.width) + notes

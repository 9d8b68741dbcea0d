"""`rlrun list`"""

from pathlib import Path

from rlrun.compose.library import Library, read_presets
from rlrun.config import keys
from rlrun.config.reading import read_text
from rlrun.envs.catalog import FAMILIES
from rlrun.runs.console import print_table


def print_listing(user_folders: list[Path]) -> None:
    library = Library(*user_folders)
    algorithms, presets = [], []
    for algo in library.options("algo"):
        first_line = read_text(library.find(f"algo/{algo}") or Path()).partition("\n")[0]
        algorithms.append((algo, first_line.lstrip("# ").strip() if first_line.startswith("#") else ""))
        for preset in ("tuned", "published"):
            if paths := library.find_all(f"presets/{preset}/{algo}"):
                entries = keys.merge(*map(read_presets, paths))
                families_named, envs = (", ".join(entries[key]) for key in ("families", "envs"))
                presets.append((algo, preset, families_named, envs if envs or families_named else "all"))
    families = [(name, family.examples, family.extra or "") for name, family in FAMILIES.items()]
    families.append(("your own", "my_module:MyEnv-v0", ""))

    print_table("Algorithms", ("algo", "what it is"), algorithms, to_stdout=True)
    print_table("\nPresets", ("algo", "preset", "families", "envs"), presets, to_stdout=True)
    print_table("\nEnv families", ("family", "env, for example", "extra to install"), families, to_stdout=True)

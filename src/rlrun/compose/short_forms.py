"""The short ways to write a setting, which files and the command line share."""

from rlrun.config.keys import Tree


def spell_out(tree: Tree) -> Tree:
    """Expand `algo: NAME`, `env: ID`, `collector: NAME`, and a lone wrapper."""
    tree = dict(tree)
    for section, key in (("algo", "name"), ("env", "id"), ("collector", "name")):
        if section in tree and not isinstance(tree[section], dict):
            tree[section] = {key: tree[section]}
    if isinstance(tree.get("env", {}).get("wrappers"), dict):
        tree["env"] = tree["env"] | {"wrappers": [tree["env"]["wrappers"]]}
    if "steps" in tree and tree.get("schedule_steps") == tree["steps"]:
        tree["schedule_steps"] = None  # so that a stored config, run again for longer, anneals for longer
    return tree

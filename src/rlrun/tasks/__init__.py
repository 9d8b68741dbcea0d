"""The envs that come with rlrun. `rlrun.envs.catalog` registers them."""

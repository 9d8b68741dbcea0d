"""GraphCrawl-v0: find a goal page in a link graph. Importing this package registers it."""

import gymnasium as gym

gym.register("GraphCrawl-v0", entry_point="rlrun.envs.crawl.env:GraphCrawl")

"""GraphCrawl-v0: find a goal page in a link graph."""

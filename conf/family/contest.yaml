# How a game with winners and losers is scored, under every algorithm and preset.

eval:
  opponent: random
  sample: true          # Where a game hides information, a policy that always acts alike is easy to beat.
  episodes: 200

from rlrun.experience.collector import make_collector as make_collector

"""Every refusal and warning that comes before a run."""

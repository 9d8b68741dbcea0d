"""What is done with stored runs: compare, report, export."""

"""The folder of a run or an audit: its files, their formats, and their migration."""

"""Runs jobs and episodes on a Dask cluster, whose workers share no disk with the driver.

Dask schedules the tasks, and retries one whose worker is lost. Each attempt at a task talks to the driver through
Dask's queues: it asks for its files as they are now, and a job sends back what it writes. The driver answers only a
task's latest attempt, so an earlier one that comes back can change nothing.

`launcher` and `exchange` run in the driver, and `worker` on the workers. The other modules serve both.
"""

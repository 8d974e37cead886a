"""The driver: plans a sweep, schedules its jobs and selects a winner; resumes, repairs and reruns stored ones."""

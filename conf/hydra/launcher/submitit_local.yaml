# Runs each job as submitit_slurm would, but on this machine.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher
name: rl-pipeline
timeout_min: 10080
cpus_per_task: 1
gpus_per_node: null  # without it, a job sees no GPU
mem_gb: null  # not enforced

nodes: 1
tasks_per_node: 1
stderr_to_stdout: true

# Each job is one Slurm job, with these resources. Change one as in `hydra.launcher.mem_gb=16`.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher
name: rl-pipeline
timeout_min: 240  # a job that needs longer is requeued, and continues from where it was
max_num_timeout: 100
signal_delay_s: 60  # how long before that limit it saves
mem_gb: 4
cpus_per_task: 1  # raised to algo.workers
gpus_per_node: null
array_parallelism: 256  # jobs at once, unless n_jobs is set

partition: null
account: null
qos: null
constraint: null
exclude: null
comment: null
gres: null
gpus_per_task: null
cpus_per_gpu: null
mem_per_cpu: null  # this or the next, in place of mem_gb
mem_per_gpu: null
setup: null  # shell lines to run first, such as [module load cuda]
additional_parameters: {}  # any other sbatch option, by its long name

nodes: 1
tasks_per_node: 1
stderr_to_stdout: true

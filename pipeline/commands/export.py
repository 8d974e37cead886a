"""`export` writes an agent as files that run without this package."""

import os
from argparse import Namespace

from pipeline.agent.agent import Agent
from pipeline.config.resolve import sweep_settings
from pipeline.exchange.export.write import export
from pipeline.sources import agent_folder


def run(arguments: Namespace) -> int:
    agent = Agent.load(agent_folder(arguments.agent, sweep_settings(arguments.overrides), arguments.task))
    os.environ.update(agent.manifest.job.variables if agent.manifest.job else {})  # the env's bounds may follow them
    outputs = arguments.outputs.replace(",", " ").split()
    for line in export(agent, arguments.format, arguments.out, outputs, arguments.opset):
        print(line, flush=True)
    return 0

"""Writes a streamparse topology as the arguments of Nimbus's submitTopology."""

import importlib
import json
import sys
from pathlib import Path

from streamparse import Topology
from streamparse.thrift import Nimbus
from thriftpy2.protocol import TBinaryProtocol
from thriftpy2.transport import TMemoryBuffer


def describe(file: Path, sources: str, environment: str) -> bytes:
    sys.path += [sources, str(file.parent)]
    module = importlib.import_module(file.stem)
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Topology)
        and value is not Topology
    ]
    if not found:
        sys.exit(f"{file.name} defines no subclass of Topology")
    # The first is the one that sparse takes.
    topology = found[0]
    for spec in topology.specs:
        if isinstance(spec.par, dict):
            spec.common.parallelism_hint = spec.par.get(environment)
    arguments = Nimbus.submitTopology_args(
        name=file.stem,
        jsonConf=json.dumps(topology.config),
        topology=topology.thrift_topology,
    )
    buffer = TMemoryBuffer()
    arguments.write(TBinaryProtocol(buffer))
    return bytes(buffer.getvalue())


Path(sys.argv[1]).write_bytes(describe(Path(sys.argv[2]), sys.argv[3], sys.argv[4]))

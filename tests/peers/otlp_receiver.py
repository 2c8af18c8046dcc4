"""Receives OTLP Profiles with the official Python bindings, and prints each sample as JSON."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.profiles.v1development.profiles_pb2 import (
    Profile,
    ProfilesDictionary,
    Sample,
)

SERVICE = "opentelemetry.proto.collector.profiles.v1development.ProfilesService"


def plain(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    return getattr(value, kind) if kind else None


def describe(
    tables: ProfilesDictionary, profile: Profile, sample: Sample
) -> dict[str, object]:
    text = tables.string_table
    stack = tables.stack_table[sample.stack_index]
    attributes = [tables.attribute_table[index] for index in sample.attribute_indices]
    link = tables.link_table[sample.link_index]
    return {
        "link": f"{link.trace_id.hex()} {link.span_id.hex()}"
        if sample.link_index
        else "",
        "type": text[profile.sample_type.type_strindex],
        "period": profile.period,
        "count": sum(sample.values) or len(sample.timestamps_unix_nano),
        "leaf_first": [
            text[tables.function_table[line.function_index].name_strindex]
            for index in stack.location_indices
            for line in tables.location_table[index].lines
        ],
        **{text[item.key_strindex]: plain(item.value) for item in attributes},
    }


def export(body: bytes, _context: object) -> bytes:
    request = ExportProfilesServiceRequest.FromString(body)
    for resource in request.resource_profiles:
        labels = {item.key: plain(item.value) for item in resource.resource.attributes}
        for scope in resource.scope_profiles:
            for profile in scope.profiles:
                for sample in profile.samples:
                    described = describe(request.dictionary, profile, sample)
                    print(json.dumps(labels | described), flush=True)
    return ExportProfilesServiceResponse().SerializeToString()


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(1))
    handler = grpc.method_handlers_generic_handler(
        SERVICE, {"Export": grpc.unary_unary_rpc_method_handler(export)}
    )
    server.add_generic_rpc_handlers([handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"grpc: http://127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()

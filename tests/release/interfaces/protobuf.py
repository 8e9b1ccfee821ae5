"""Reads the RPCs, messages and enums from the descriptors that protoc makes."""

import subprocess

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from .declarations import Declaration


def read(folder):
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.proto"))
    command = ["protoc", "--descriptor_set_out=/dev/stdout", *files]
    found = []
    for file in FileDescriptorSet.FromString(subprocess.check_output(command, cwd=folder)).file:
        for service in file.service:
            found += [_read_rpc(f"/{file.package}.{service.name}", one) for one in service.method]
        found += _read_types(file.package, file.message_type, file.enum_type)
    return found


def _read_rpc(service, method):
    takes = "a stream of " * method.client_streaming + method.input_type.lstrip(".")
    returns = "a stream of " * method.server_streaming + method.output_type.lstrip(".")
    return Declaration(f"{service}/{method.name}", [f"takes {takes}", f"returns {returns}"])


def _read_types(scope, messages, enums):
    for enum in enums:
        values = [f"{value.name} = {value.number}" for value in enum.value]
        yield Declaration(f"{scope}.{enum.name}", ["enum", *values])
    for message in messages:
        name = f"{scope}.{message.name}"
        yield Declaration(name, ["message", *(_field(message, one) for one in message.field)])
        yield from _read_types(name, message.nested_type, message.enum_type)


def _field(message, field):
    kind = field.type_name.lstrip(".") or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
    text = f"{kind} {field.name} = {field.number}"
    if field.label == field.LABEL_REPEATED:
        return f"repeated {text}"
    if field.proto3_optional:
        return f"optional {text}"
    if field.HasField("oneof_index"):
        return f"{text} in oneof {message.oneof_decl[field.oneof_index].name}"
    return text

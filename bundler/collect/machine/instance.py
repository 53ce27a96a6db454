"""Get the instance type, AMI and region from logs and files, then from the metadata service."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from bundler.diagnose.scan.metadata_patterns import normalise_region
from bundler.host import ec2
from bundler.host.machine import Machine
from bundler.model.errors import BundlerError, describe_error
from bundler.model.regex import LazyRegex
from bundler.model.report import Instance, Omission

_INSTANCE_TYPE = LazyRegex(r"[a-z][a-z0-9-]*\.(?:\d*x?large|metal[\w-]*|nano|micro|small|medium)")
_REGION = LazyRegex(r"[a-z]{2,4}(?:-[a-z]{3,9}){1,2}-\d")
IdentityDocument = dict[str, str]  # with the keys of EC2's identity document


class InstanceDescription(NamedTuple):
    """An instance, and its AWS account ID, which is only passed to the registry."""

    instance: Instance
    account_id: str


def read_dmi_field(machine: Machine, name: str) -> str:
    directories = ("/sys/class/dmi/id", "/sys/devices/virtual/dmi/id")
    return next(
        filter(None, (machine.read_text(f"{directory}/{name}") for directory in directories)), ""
    )


def read_cloud_init_data(machine: Machine) -> IdentityDocument:
    """Return the instance identity from cloud-init's public `instance-data.json`.

    The sensitive file in the same directory is never read.
    """
    with suppress(ValueError, RecursionError):
        data = json.loads(machine.read_text("/run/cloud-init/instance-data.json").replace("_", "-"))
        metadata = _get_nested_dict(data, "ds", "meta-data")
        v1_fields = _get_nested_dict(data, "v1")
        document = _get_nested_dict(data, "ds", "dynamic", "instance-identity", "document")
        fields = {
            "instanceType": metadata.get("instance-type"),
            "imageId": metadata.get("ami-id"),
            "instanceId": metadata.get("instance-id"),
            "region": v1_fields.get("region") or v1_fields.get("availability-zone"),
            "hostname": v1_fields.get("local-hostname"),
        }
        return _filter_string_values(document) | _filter_string_values(fields)
    return {}


def get_local_instance_type(machine: Machine) -> str:
    product = read_dmi_field(machine, "product_name")
    return (
        product
        if _INSTANCE_TYPE.fullmatch(product)
        else read_cloud_init_data(machine).get("instanceType", "")
    )


def describe_instance(
    machine: Machine, logged_info: Instance, omitted: list[Omission]
) -> InstanceDescription:
    """Return the instance and its AWS account ID, which must be redacted.

    Values in `logged_info` supplement the local ones. Metadata service errors are appended to
    `omitted`.
    """
    document = read_cloud_init_data(machine)
    document |= _filter_string_values({"instanceType": get_local_instance_type(machine)})
    # The compiler log describes the machine that failed, which may not be this one.
    document = _filter_string_values({"instanceType": logged_info.type}) | document
    document |= _filter_string_values({"imageId": logged_info.ami, "region": logged_info.region})
    is_complete = document.keys() >= {"instanceType", "imageId", "region"}
    if not is_complete and (address := ec2.get_endpoint(machine)):
        try:
            document = (
                _filter_string_values(json.loads(ec2.fetch_identity_document(address, machine)))
                | document
            )
        except (BundlerError, ValueError) as error:
            omitted.append(Omission("EC2 instance metadata", describe_error(error)))
    region = (
        normalise_region(document["region"])
        if "region" in document
        else _get_configured_region(machine)
    )
    instance = Instance(document.get("instanceType"), document.get("imageId"), region)
    return InstanceDescription(instance, document.get("accountId", ""))


def _get_configured_region(machine: Machine) -> str | None:
    """Return the region set in the environment, as a last resort.

    It is the region that the job calls, which is usually also the instance's.
    """
    values = (machine.variables.get(name, "") for name in ("AWS_REGION", "AWS_DEFAULT_REGION"))
    return next(filter(_REGION.fullmatch, values), None)


def _get_nested_dict(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _filter_string_values(data: Any) -> IdentityDocument:
    return {
        key: value
        for key, value in _get_nested_dict(data).items()
        if value and isinstance(value, str)
    }

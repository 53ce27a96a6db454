"""Description of a SageMaker training job or endpoint, in a form common to both."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bundler.collect.machine.system import filter_allowed_variables
from bundler.host.aws import AccessDeniedError, AwsClient, NotFoundError
from bundler.model.errors import BundlerError
from bundler.model.regex import LazyRegex
from bundler.model.report import Omission

ApiFields = dict[str, Any]

_MAX_COMPONENTS = 10
_SERVING_VARIABLE_PREFIXES = ("OPTION_", "SAGEMAKER_", "SM_", "HF_", "MAX_")  # of model servers
_NEURON_INSTANCE_TYPE = LazyRegex(r"ml\.(?:trn|inf)\d")
# The values of `SecondaryStatus` for which SageMaker stops a job and sets no `FailureReason`.
STOP_DESCRIPTIONS = {
    "MaxRuntimeExceeded": "the job reached its MaxRuntimeInSeconds",
    "MaxWaitTimeExceeded": "the job reached its MaxWaitTimeInSeconds for Spot training",
    "Interrupted": "the job's Spot instances were interrupted",
}


class LogGroup(NamedTuple):
    """A CloudWatch log group, and the prefix of a resource's streams in it."""

    name: str
    stream_prefix: str | None = None


@dataclass
class SageMakerResource:
    """The facts of a training job or an endpoint."""

    workload: str
    status: str
    names: list[str]  # its own and those of its components, which are private
    log_groups: list[LogGroup]
    failure_reasons: list[str]
    stop_status: str | None = None  # a key of `STOP_DESCRIPTIONS`
    instance_type: str | None = None
    image: str = ""
    command: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)  # argv and NAME=VALUE, for the redactor
    settings: ApiFields = field(default_factory=dict)  # for the bundle
    omitted: list[Omission] = field(default_factory=list)


def describe_resource(aws: AwsClient, name: str) -> SageMakerResource:
    """Describe the training job or else the endpoint `name`. A role may permit only one of them."""
    access_error = None
    for describe in (_describe_training_job, _describe_endpoint):
        try:
            return describe(aws, name)
        except NotFoundError:
            continue
        except AccessDeniedError as error:
            access_error = access_error or error
    raise access_error or BundlerError(
        f"there is no SageMaker training job or endpoint {name} in {aws.region}; "
        "if it is in another region, set AWS_REGION"
    )


def _describe_training_job(aws: AwsClient, name: str) -> SageMakerResource:
    job = aws.call_operation("sagemaker", "describe_training_job", TrainingJobName=name)
    config = job.get("ResourceConfig", {})
    selected = {key.removeprefix("Selected"): config[key] for key in config if "Selected" in key}
    instances = _select_instances(
        [config | selected, *config.get("InstanceGroups", ())],
        config.get("InstancePreferences", ()),
    )
    algorithm = job.get("AlgorithmSpecification", {})
    argv = [*algorithm.get("ContainerEntrypoint", ()), *algorithm.get("ContainerArguments", ())]
    variables = job.get("Environment", {})
    parameters = job.get("HyperParameters", {})
    stages = job.get("SecondaryStatusTransitions", ())
    secondary_status = job.get("SecondaryStatus")
    return SageMakerResource(
        "Training",
        job.get("TrainingJobStatus", ""),
        [name],
        [LogGroup("/aws/sagemaker/TrainingJobs", f"{name}/")],
        _list_failure_reasons([job]),
        stop_status=secondary_status if secondary_status in STOP_DESCRIPTIONS else None,
        instance_type=instances.get("InstanceType"),
        image=algorithm.get("TrainingImage", ""),
        command=shlex.join(argv) or None,
        variables=variables,
        arguments=[*_format_assignments(variables | parameters), *argv],
        settings={
            **_select_fields(config | instances, "InstanceType", "InstanceCount", "VolumeSizeInGB"),
            "HyperParameters": parameters,
            "Environment": filter_allowed_variables(variables),
            "Stages": [f"{stage.get('Status')}: {stage.get('StatusMessage')}" for stage in stages],
        },
    )


def _describe_endpoint(aws: AwsClient, name: str) -> SageMakerResource:
    endpoint = aws.call_operation("sagemaker", "describe_endpoint", EndpointName=name)
    resource = SageMakerResource(
        "Inference",
        endpoint.get("EndpointStatus", ""),
        [name],
        [LogGroup(f"/aws/sagemaker/Endpoints/{name}")],
        _list_failure_reasons([endpoint]),
    )
    deployment = endpoint.get("PendingDeploymentSummary") or endpoint
    with _record_omission(resource, "the endpoint's settings"):  # they may have been deleted
        config = aws.call_operation(
            "sagemaker",
            "describe_endpoint_config",
            EndpointConfigName=deployment["EndpointConfigName"],
        )
        variant = _select_variant(config["ProductionVariants"], deployment)
        resource.instance_type = variant.get("InstanceType")
        resource.settings = _select_fields(
            variant, "InstanceType", "InitialInstanceCount", "VolumeSizeInGB"
        )
        if model_name := variant.get("ModelNameOverride") or variant.get("ModelName"):
            _add_container(resource, _describe_container(aws, model_name))
        else:
            with _record_omission(resource, "the endpoint's inference components"):
                _add_components(aws, resource, name)
    return resource


def _select_variant(variants: Sequence[ApiFields], deployment: ApiFields) -> ApiFields:
    """Return the Neuron variant, merged with its instance pool if it has pools."""
    active_types = {
        pool["InstanceType"]
        for summary in deployment.get("ProductionVariants", ())
        for pool in summary.get("InstancePools", ())
        if pool.get("CurrentInstanceCount")
    }
    pools = [variant | pool for variant in variants for pool in variant.get("InstancePools", ())]
    active_pools = [pool for pool in pools if pool["InstanceType"] in active_types]
    return _select_instances([*variants, *active_pools], pools) or variants[0]


def _select_instances(used: Sequence[ApiFields], requested: Sequence[ApiFields]) -> ApiFields:
    """Return the first entry with a Neuron `InstanceType`, else the first with any.

    `requested` counts only if `used` names no type, as before the instances are provisioned.
    """
    entries = [entry for entry in used if "InstanceType" in entry] or requested
    return max(
        entries,
        key=lambda entry: bool(_NEURON_INSTANCE_TYPE.match(entry["InstanceType"])),
        default={},
    )


def _add_components(aws: AwsClient, resource: SageMakerResource, endpoint_name: str) -> None:
    """Add the endpoint's inference components to `resource`, those not in service first."""
    query = {"EndpointNameEquals": endpoint_name}
    summaries = []
    while True:
        page = aws.call_operation("sagemaker", "list_inference_components", **query)
        summaries += page["InferenceComponents"]
        if page.get("NextToken") in (None, query.get("NextToken")):
            break
        query["NextToken"] = page["NextToken"]
    statuses = {
        summary["InferenceComponentName"]: summary.get("InferenceComponentStatus")
        for summary in summaries
    }
    names = sorted(
        statuses, key=lambda name: (statuses[name] != "Failed", statuses[name] == "InService")
    )
    resource.names += names
    if skipped_count := len(names[_MAX_COMPONENTS:]):
        reason = f"only {_MAX_COMPONENTS} are read, failed ones first"
        resource.omitted.append(
            Omission(f"{skipped_count} inference components", reason, unread=True)
        )
    names = names[:_MAX_COMPONENTS]
    resource.log_groups[:0] = (
        LogGroup(f"/aws/sagemaker/InferenceComponents/{name}") for name in names
    )
    components = [
        aws.call_operation("sagemaker", "describe_inference_component", InferenceComponentName=name)
        for name in names
    ]
    resource.failure_reasons += _list_failure_reasons(components)
    containers = [_get_component_container(aws, component) for component in components]
    for container in containers:  # any component's log may show its secrets
        resource.arguments += _format_assignments(container.get("Environment", {}))
    _add_container(resource, containers[0] if containers else {})


def _get_component_container(aws: AwsClient, component: ApiFields) -> ApiFields:
    specification = component.get("Specification") or _select_instances(
        component.get("Specifications", ()), ()
    )
    if model_name := specification.get("ModelName"):
        return _describe_container(aws, model_name)
    return specification.get("Container") or {}


def _describe_container(aws: AwsClient, model_name: str) -> ApiFields:
    model = aws.call_operation("sagemaker", "describe_model", ModelName=model_name)
    return model.get("PrimaryContainer") or next(iter(model.get("Containers", ())), {})


def _add_container(resource: SageMakerResource, container: ApiFields) -> None:
    deployed_image = container.get("DeployedImage", {}).get("SpecifiedImage", "")
    resource.image = container.get("Image", deployed_image)
    resource.variables = container.get("Environment", {})
    resource.arguments += _format_assignments(resource.variables)
    resource.settings["Environment"] = filter_allowed_variables(resource.variables) | {
        name: value
        for name, value in resource.variables.items()
        if name.startswith(_SERVING_VARIABLE_PREFIXES)
    }


@contextmanager
def _record_omission(resource: SageMakerResource, description: str) -> Iterator[None]:
    try:
        yield
    except BundlerError as error:
        resource.omitted.append(Omission(description, str(error)))


def _format_assignments(values: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]


def _list_failure_reasons(descriptions: Sequence[ApiFields]) -> list[str]:
    return [reason for entry in descriptions if (reason := entry.get("FailureReason"))]


def _select_fields(fields: ApiFields, *names: str) -> ApiFields:
    return {name: fields[name] for name in names if name in fields}

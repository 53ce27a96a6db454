"""Tests of bytecode stripping. The MLIR library writes every input and verifies every output."""

import random
import re
import struct

import pytest

from bundler.graphs.errors import GraphError
from bundler.graphs.formats import PrivateName, read_graph
from tests.graphs.support import build_hlo_module, redact_texts, strip_graph
from tests.support import graphs

FLOATS = [round(random.Random(n).uniform(2, 3), 4) for n in range(8)]
FLOAT_BYTES = struct.pack("<8f", *FLOATS)
TOKEN_IDS = [3051, 17, 4402, 998, 2713, 61]
VERSIONS = [*(("bytecode", n) for n in range(7)), ("portable", "1.0.0"), ("portable", None)]


def build_module_text(attribute, trailer=""):
    return f'module {{\n  "my.op"() {{{attribute}}} : () -> ()\n}}\n{trailer}'


def format_mlir(data):
    return graphs.parse_mlir_module(data).operation.get_asm(enable_debug_info=True)


def redact_private_names(texts):
    return [
        re.sub("[a-z]{3,}", "name", text) if isinstance(text, PrivateName) else text
        for text in texts
    ]


@pytest.mark.parametrize(("mlir_format", "version"), VERSIONS)
@pytest.mark.parametrize("build", [graphs.build_cnn, graphs.build_loop])
def test_strip_removes_weights_and_username_and_keeps_graph_valid(build, mlir_format, version):
    graph = build()
    data = graphs.serialize_mlir(mlir_format, graph.mlir, version)
    secrets = [*graph.weights, graphs.USER.encode()]
    assert all(secret in data for secret in secrets)
    result = strip_graph(data)
    assert not any(secret[:12] in result.data for secret in secrets)
    assert result.data[:18] == data[:18]
    assert graphs.format_with_xla(result.data).count("\n") == graphs.format_with_xla(data).count(
        "\n"
    )
    assert strip_graph(result.data).data == result.data
    assert read_graph(data).strip_private_data(list, keep_weights=True).data == data


@pytest.mark.parametrize("mlir_format", graphs.MLIR_FORMATS)
@pytest.mark.integration  # slow
def test_graph_compiles_with_all_private_names_redacted(mlir_format):
    data = graphs.serialize_mlir(mlir_format, graphs.build_training_step(1).mlir)
    result = read_graph(data).strip_private_data(redact_private_names, keep_weights=False)
    assert not re.search(rb"secret|alice|embed|nested_loop", result.data)
    assert "ENTRY" in graphs.compile_to_optimized_text(result.data)


def redact_dialect_words(texts):
    return [re.sub("air|herd|poison|token", "name", text) for text in texts]


@pytest.mark.parametrize("mlir_format", ["text", "bytecode"])
def test_operation_and_dialect_names_are_never_renamed(mlir_format):
    text = """module { %0 = "air.herd"() {a = #air.herd<1>, b = "air.herd on poison"} : () -> !air.token
    %1 = "ub.poison"() {c = #air<"x">} : () -> i32 }"""
    data = graphs.serialize_mlir(mlir_format, text)
    result = read_graph(data).strip_private_data(redact_dialect_words, keep_weights=False)
    expected = format_mlir(data).replace("air.herd on poison", "name.name on name")
    assert format_mlir(result.data) == expected


def test_operation_in_custom_syntax_is_never_renamed():
    text = b"module { air.herd @herd { %herd = ub.poison {air.owner = 1} : i32\n air.herd_end } }"
    result = read_graph(text).strip_private_data(redact_dialect_words, keep_weights=False)
    assert result.data == re.sub(rb"(?<=[@%])herd|air(?=\.owner)", b"name", text)


def test_hlo_scopes_files_and_functions_are_private_names():
    result = read_graph(graphs.build_cnn().data).strip_private_data(
        redact_private_names, keep_weights=False
    )
    assert not re.search(rb"secret|alice|images", result.data)
    assert "ENTRY" in graphs.compile_to_optimized_text(result.data)


@pytest.mark.parametrize("mlir_format", graphs.MLIR_FORMATS)
def test_custom_call_keeps_target_and_reports_kernel_file(mlir_format):
    config = r"{\22klir_binary\22: {\22binary\22: \22/home/alice/k.klir\22}}"
    text = f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %0 = stablehlo.custom_call @AwsNeuronKernel(%x) {{backend_config = "{config}",
        mhlo.frontend_attributes = {{password = "x1"}}}} : (tensor<4xf32>) -> tensor<4xf32>
      return %0 : tensor<4xf32> }}"""
    graph = read_graph(graphs.serialize_mlir(mlir_format, text))
    result = format_mlir(
        graph.strip_private_data(
            lambda texts: redact_texts(redact_private_names(texts)), keep_weights=False
        ).data
    )
    assert graph.find_kernel_files() == ["/home/alice/k.klir"]
    assert "@AwsNeuronKernel" in result
    assert "/home/user-1a2b3c4d/k.klir" in result
    assert 'password = "[REDACTED]"' in result


@pytest.mark.parametrize(
    "value",
    [
        *(f"dense<{FLOATS}> : tensor<8x{name}>" for name in ("f16", "bf16", "f32", "f64")),
        *(f"dense<{FLOATS}> : tensor<8x{name}>" for name in ("f8E4M3FN", "f8E5M2", "f4E2M1FN")),
        *(f"dense<[7, 3, 5, 6]> : tensor<4x{name}>" for name in ("i4", "ui8", "i16", "i64")),
        *(f"dense<{[n % 3 == 0 for n in range(k)]}> : tensor<{k}xi1>".lower() for k in (7, 65)),
        "dense<[(2.5,3.5), (4.5, -5.5e+00)]> : tensor<2xcomplex<f32>>",
    ],
)
@pytest.mark.parametrize("mlir_format", ["bytecode", "portable"])
def test_every_constant_type_is_replaced(mlir_format, value):
    data = graphs.serialize_mlir(
        mlir_format, f"func.func @main() {{ stablehlo.constant {value}\n return }}"
    )
    result = strip_graph(data)
    assert result.replaced_count == 1
    assert format_mlir(result.data) != format_mlir(data)


@pytest.mark.parametrize(
    "attribute",
    [
        f"array<f32: {str(FLOATS)[1:-1]}>",
        "[" + ", ".join(f"{number} : f32" for number in FLOATS) + "]",
        f"#my.table<dense<{FLOATS}> : tensor<8xf32>>",
        f"{{tokens = dense<{TOKEN_IDS}> : tensor<6xi64>}}",
        f"sparse<[[0], [2]], {FLOATS[:2]}> : tensor<4xf32>",
        '#my.owner<"alice">',
    ],
)
def test_data_in_other_attributes_is_replaced(attribute):
    data = graphs.serialize_mlir("bytecode", build_module_text(f"v = {attribute}"))
    private_values = re.findall(r"2\.\d{3}|4402|alice", format_mlir(data))
    assert private_values
    assert not any(value in format_mlir(strip_graph(data).data) for value in private_values)


def test_resources_are_replaced_and_renamed():
    blob = f'alice_w: "0x08000000{FLOAT_BYTES.hex()}"'
    trailer = f"{{-# dialect_resources: {{ builtin: {{ {blob} }} }} #-}}"
    data = graphs.serialize_mlir(
        "bytecode", build_module_text("v = dense_resource<alice_w> : tensor<8xf32>", trailer)
    )
    result = strip_graph(data)
    assert FLOAT_BYTES in data
    assert FLOAT_BYTES[:4] not in result.data
    assert re.search(r'user_1a2b3c4d_w: "0x08000000\w{64}"', format_mlir(result.data))


@pytest.mark.parametrize(
    "attribute",
    [
        'dense<["a", "b", "c"]> : tensor<3x!my.string>',
        "dense<[1.5, 2.5]> : tensor<2xf80>",
    ],
)
def test_unsupported_attribute_is_rejected(attribute):
    with pytest.raises(GraphError, match="bytecode contains"):
        strip_graph(graphs.serialize_mlir("bytecode", build_module_text(f"v = {attribute}")))


def test_unknown_code_version_and_trailing_data_are_rejected():
    data = graphs.serialize_mlir(
        "bytecode", build_module_text(f"v = dense<{FLOATS}> : tensor<8xf32>")
    )
    code_offset = data.index(FLOAT_BYTES) - 3
    with pytest.raises(GraphError, match="cannot be redacted"):
        read_graph(data[:code_offset] + b"\x7f" + data[code_offset + 1 :])
    with pytest.raises(GraphError, match="version 7"):
        read_graph(data[:4] + b"\x0f" + data[5:])
    with pytest.raises(GraphError, match="corrupt"):
        read_graph(data + FLOAT_BYTES)


@pytest.mark.parametrize("mlir_format", ["bytecode", "portable"])
def test_corrupt_bytecode_raises_only_graph_error_and_leaks_no_weight(mlir_format):
    graph = graphs.build_loop()
    data = graphs.serialize_mlir(mlir_format, graph.mlir)
    rng = random.Random(0)
    rejected_count = 0
    for _ in range(400):
        mutated = bytearray(data[: rng.choice([len(data), rng.randrange(5, len(data))])])
        mutated[rng.randrange(4, len(mutated))] = rng.randrange(256)
        try:
            assert graph.weights[0] not in strip_graph(bytes(mutated)).data
        except GraphError:
            rejected_count += 1
    assert 0 < rejected_count < 400


EMBEDDING_LOOKUP_MLIR = f"""func.func @main(%table: tensor<5000x8xf32>) -> tensor<8x2x3xf32> {{
  %ids = stablehlo.constant dense<{TOKEN_IDS}> : tensor<6xi32>
  %rows = "stablehlo.gather"(%table, %ids) {{slice_sizes = array<i64: 1, 8>, dimension_numbers =
    #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
    index_vector_dim = 1>}} : (tensor<5000x8xf32>, tensor<6xi32>) -> tensor<6x8xf32>
  %sizes = stablehlo.constant dense<[3, 2, 8]> : tensor<3xi32>
  %shape = stablehlo.convert %sizes : (tensor<3xi32>) -> tensor<3xi64>
  %cube = stablehlo.dynamic_reshape %rows, %shape : (tensor<6x8xf32>, tensor<3xi64>) -> tensor<3x2x8xf32>
  %twin = stablehlo.constant dense<[2, 1, 0]> : tensor<3xi64>
  %out = stablehlo.transpose %cube, dims = [2, 1, 0] : (tensor<3x2x8xf32>) -> tensor<8x2x3xf32>
  return %out : tensor<8x2x3xf32>
}}"""


@pytest.mark.parametrize("mlir_format", graphs.MLIR_FORMATS)
def test_token_ids_become_valid_indices_and_shapes_are_preserved(mlir_format):
    result = strip_graph(graphs.serialize_mlir(mlir_format, EMBEDDING_LOOKUP_MLIR))
    text = format_mlir(result.data)
    assert re.search(r"dense<\[[01](, [01]){5}\]> : tensor<6xi32>", text)
    assert "dense<[3, 2, 8]>" in text
    assert "dims = [2, 1, 0]" in text
    assert result.kept_count == 1


def test_hlo_token_ids_are_replaced_and_shapes_are_preserved():
    data = build_hlo_module(
        "x = s32[6] constant({3051, 17, 4402, 998, 2713, 61})",
        "sizes = s32[2] constant({5, 3})",
        "first = s32[1] slice(sizes), slice={[0:1]}",
        "size = s32[] reshape(first)",
        "ROOT y = s32[<=6] set-dimension-size(x, size), dimensions={0}",
    )
    text = graphs.format_without_verification(strip_graph(data).data)
    assert re.search(r"constant\(\{[01](, [01]){5}\}\)", text)
    assert "constant({5, 3})" in text


@pytest.mark.parametrize(("mlir_format", "version"), [("text", None), *VERSIONS[4:]])
def test_replica_groups_and_padding_are_preserved(mlir_format, version):
    groups = [[n * 37 % 128 for n in range(128)]]
    text = f"""func.func @main(%x: tensor<4x4xf32>, %zero: tensor<f32>) -> tensor<7x511xf32> {{
      %0 = "stablehlo.all_gather"(%x) {{all_gather_dim = 1, replica_groups = dense<{groups}>
        : tensor<1x128xi64>}} : (tensor<4x4xf32>) -> tensor<4x512xf32>
      %1 = "stablehlo.reduce_window"(%0, %zero) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        stablehlo.return %a : tensor<f32> }}) {{window_dimensions = array<i64: 3, 5>, padding =
        dense<[[2, 3], [3, 0]]> : tensor<2x2xi64>}} : (tensor<4x512xf32>, tensor<f32>) -> tensor<7x511xf32>
      return %1 : tensor<7x511xf32> }}"""
    data = graphs.serialize_mlir(mlir_format, text, version)
    assert strip_graph(data).data == data

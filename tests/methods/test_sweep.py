"""Expected figures are those of the kernel-table article and its result files."""

import csv
import io

import pytest

import planner

COUNTS = (16, 24, 32, 48, 72, 96, 144, 288)
NOMINAL = {"h800": "80GiB", "h20": "96GiB"}
FILES = {
    "two-microbatch": "two-microbatch-overlapping",
    "single-batch": "single-batch-comp-comm-overlapping",
}


def sweep(gpu, **options):
    return planner.sweep("deepseek-v3", gpu=gpu, context=5000, memory=NOMINAL[gpu], **options)


@pytest.mark.parametrize(
    ("gpu", "published"),
    [
        ("h800", (133, 220, 264, 308, 337, 352, 366, 381)),
        ("h20", (231, 318, 362, 406, 435, 449, 464, 478)),
    ],
)
def test_the_largest_batches(gpu, published):
    ours = {
        limit.gpus: limit.largest_batch for limit in sweep(gpu, kv="fp8").limits if limit.tp == 1
    }
    assert [ours[gpus] for gpus in COUNTS] == pytest.approx(published, abs=5)


@pytest.mark.parametrize(
    ("gpu", "tp", "ceiling"), [("h800", 1, 410), ("h20", 1, 61), ("h800", 8, 1335), ("h20", 8, 200)]
)
def test_the_compute_ceilings_with_the_o_projection_counted_once(gpu, tp, ceiling):
    limit = next(limit for limit in sweep(gpu).limits if limit.tp == tp)
    assert limit.compute_ceiling == pytest.approx(ceiling, rel=0.03)


def test_h20_can_use_little_of_its_cache():
    usable = [limit.kv_usable for limit in sweep("h20", kv="fp8").limits if limit.tp == 1]
    assert usable[-8:] == pytest.approx([0.26, 0.19, 0.16, 0.15, 0.14, 0.13, 0.13, 0.12], abs=0.012)


def test_without_tables_a_row_is_what_estimate_gives():
    row = next(row for row in sweep("h800").rows if "online" in row.best)
    layout = row.model_dump(include={"tp", "dp", "batch", "overlap"})
    layout |= {"ep": row.gpus, "kv": row.kv_dtype, "redundant_experts": 32, "engine": "custom"}
    estimate = planner.estimate("deepseek-v3", gpu="h800", role="decode", context=5000, **layout)
    assert (row.tpot_ms, row.tokens_per_s_per_gpu) == pytest.approx(
        (estimate.tpot_ms, estimate.tokens_per_s_per_gpu)
    )


def test_the_csv_has_the_rows_of_the_json(cli, tmp_path):
    rows = cli(f"sweep qwen3-30b-a3b --gpu h100 --csv {tmp_path}/rows.csv --json").json["rows"]
    text = (tmp_path / "rows.csv").read_text(encoding="utf-8")
    assert text == cli("sweep qwen3-30b-a3b --gpu h100 --csv -").stdout
    saved = [float(row["tpot_ms"]) for row in csv.DictReader(io.StringIO(text))]
    assert saved == [row["tpot_ms"] for row in rows]


def test_all_592_published_rows(shared_data):
    errors = []
    for gpu in NOMINAL:
        rows = sweep(gpu, kv="fp8", kernels=shared_data / "kernels").rows
        ours = {(r.overlap, r.gpus, r.tp, r.microbatch): r.tpot_ms for r in rows}
        for overlap, name in FILES.items():
            text = (shared_data / "kernels" / f"{gpu.upper()}-{name}.csv").read_text("utf-8")
            for row in csv.DictReader(io.StringIO(text)):
                micros = 58 * float(row["t_{moe_layer}(us)"]) + 3 * float(
                    row["t_{dense_layer}(us)"]
                )
                key = (overlap, int(row["d"]), int(row["tp"]), int(row["b_mla"]))
                errors.append(abs(ours[key] * 1000 / micros - 1))
    print(f"worst {max(errors):.2%}")
    assert len(errors) == 592
    assert max(errors) < 0.015


@pytest.mark.parametrize(
    ("gpu", "kv", "contest", "layout", "untruncated"),
    [
        ("h800", "fp8", "offline", ("two-microbatch", 288, 1, 128), 3115),
        ("h800", "bf16", "offline", ("two-microbatch", 288, 1, 64), 2786),
        ("h800", "bf16", "online", ("two-microbatch", 288, 1, 64), 2786),
        ("h800", "fp8", "online", ("single-batch", 24, 1, 128), 2885),
        ("h20", "fp8", "offline", ("single-batch", 32, 1, 256), 1011),
        ("h20", "fp8", "online", ("single-batch", 48, 2, 64), 818),
        ("h20", "bf16", "online", ("single-batch", 48, 2, 64), 818),
    ],
)
def test_the_best_layouts(shared_data, gpu, kv, contest, layout, untruncated):
    rows = sweep(gpu, kv=kv, kernels=shared_data / "kernels").rows
    (best,) = (row for row in rows if contest in row.best)
    assert (best.overlap, best.gpus, best.tp, best.microbatch) == layout
    assert best.tokens_per_s_per_gpu == pytest.approx(untruncated, rel=0.005)


def test_the_solver_does_at_least_as_well_as_the_article(shared_data):
    (pool,) = planner.plan("h800-decode", kernels=shared_data / "kernels").pools
    assert pool.tokens_per_s_per_gpu >= 2885
    assert pool.speed >= 20


def said(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("model", "redundant", "counts"),
    [
        ("deepseek-v3", 32, COUNTS),
        ("mixtral-8x7b", 0, (2, 4, 8)),
        ("gpt-oss-20b", 0, (2, 4, 8, 16, 32)),
        ("qwen3-30b-a3b", 0, (2, 4, 8, 16, 32, 64, 128)),
    ],
)
def test_the_default_keeps_the_usual_gpu_counts(model, redundant, counts):
    answer = planner.sweep(model, gpu="h100")
    assert answer.redundant_experts == redundant
    assert {row.gpus for row in answer.rows} == set(counts)


def test_an_odd_number_of_experts_is_padded_to_a_node(edited):
    model = edited("models/mixtral-8x7b.toml", "experts = 8", "experts = 7")
    assert planner.sweep(model, gpu="h100").redundant_experts == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("deepseek-v3 --gpu h100 --redundant-experts 1", "make 257, which no number of GPUs"),
        ("mixtral-8x7b --gpu h100 --redundant-experts 1", "with 1 redundant expert."),
        ("mixtral-8x7b --gpu h100 --memory 1GB", "on up to 8 GPUs, memory has no room"),
    ],
)
def test_no_rows_have_their_own_cause(cli, line, cause):
    result = cli(f"sweep {line}")
    assert result.exit_code == 1
    assert cause in said(result)


def test_a_speed_that_no_row_reaches_and_blank_cells_are_explained(cli):
    text = said(cli("sweep deepseek-v3 --gpu h800 --speed 500"))
    assert "No row with fp8 KV is online" in text
    assert "A blank cell is" in text


def test_a_short_context_takes_the_smallest_measured_attention(shared_data):
    answer = planner.sweep("deepseek-v3", gpu="h800", context=128, kernels=shared_data / "kernels")
    assert answer.rows
    assert any("Fewer than 8 sequences' worth" in note for note in answer.assumptions)

//! Whether an op is worth moving to the GPU.

use super::WeightType;
use crate::error::{Result, ensure};

/// Without a measurement, this is llama.cpp's rule.
const LEAST_BATCH: u64 = 32;

/// What is done with a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A matmul. Its batch is the tokens.
    Matmul,
    /// An expert matmul. Its batch is the tokens, however many experts each takes.
    ExpertMatmul {
        /// The experts in the tensor.
        expert_count: u64,
        /// The choices of each token.
        experts_per_token: u64,
    },
    /// Picking rows, as an embedding does.
    RowLookup,
    /// Any other. Its batch is the rows of its result.
    Other,
}

/// Where a weight is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightLocation {
    /// In ordinary memory or a mapped file.
    Host,
    /// In pinned memory.
    Pinned,
    /// In GPU memory.
    Gpu,
}

/// An op whose activations are on the CPU.
#[derive(Clone, Copy, Debug)]
pub struct OffloadQuery {
    /// What is done.
    pub op: Op,
    /// Where the weight is.
    pub location: WeightLocation,
    /// How it is stored.
    pub weight_type: WeightType,
    /// Its rows, or those of one expert.
    pub rows: u64,
    /// Its columns.
    pub columns: u64,
    /// See [`Op`].
    pub batch: u64,
    /// Whether the matmul would ask for full precision.
    pub full_precision: bool,
    /// Whether x has a row for each choice of expert.
    pub x_per_expert: bool,
    /// What the host's own matmul reaches, in 10^9 operations a second.
    pub cpu_gflops: Option<f64>,
    /// How fast it reads weights, in 10^9 bytes a second. Without it, reading is taken to be free.
    pub cpu_gbps: Option<f64>,
}

/// The answer to an [`OffloadQuery`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the GPU is worth it.
    pub offload: bool,
    /// The seconds expected on the GPU and on the CPU, if they decided it.
    pub seconds: Option<[f64; 2]>,
}

/// What calibration has measured, in bytes or operations a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub pinned: f64,
    pub staged: f64,
    pub operations: f64,
    pub operations_in_f32: f64,
    /// The seconds for a transfer of next to nothing.
    pub round_trip: f64,
}

pub(crate) fn decide(query: &OffloadQuery, rates: Option<Rates>) -> Result<Decision> {
    for rate in query.cpu_gflops.into_iter().chain(query.cpu_gbps) {
        ensure!(rate.is_finite() && rate > 0.0, InvalidArgument, "a CPU's rate cannot be {rate}");
    }
    let by_rule = |offload| Ok(Decision { offload, seconds: None });
    let by_batch = || by_rule(query.location == WeightLocation::Gpu || query.batch >= LEAST_BATCH);
    let (experts, choices) = match query.op {
        Op::RowLookup => return by_rule(false),
        Op::Other => return by_batch(),
        Op::Matmul => (1, 1),
        Op::ExpertMatmul { expert_count, experts_per_token } => (expert_count, experts_per_token),
    };
    ensure!(
        (1..=experts).contains(&choices),
        InvalidArgument,
        "a token cannot take {choices} of {experts} experts"
    );
    let row_bytes = query.weight_type.row_size(query.columns)?;
    let (Some(rates), Some(cpu_gflops)) = (rates, query.cpu_gflops) else { return by_batch() };

    let [rows, columns, batch, experts, choices, row_bytes] =
        [query.rows, query.columns, query.batch, experts, choices, row_bytes].map(|n| n as f64);
    // If every expert is as likely as any other. A real router uses fewer.
    let in_use = experts * (1.0 - (1.0 - choices / experts).powf(batch));
    let (bytes, operations) = (in_use * rows * row_bytes, 2.0 * batch * choices * rows * columns);
    let upload = match query.location {
        WeightLocation::Host => bytes / rates.staged,
        WeightLocation::Pinned => bytes / rates.pinned,
        WeightLocation::Gpu => 0.0,
    };
    // x goes up, the kernel runs, and y comes back. Weights cross the link during earlier ops.
    let inputs = if query.x_per_expert { choices * columns } else { columns };
    let is_f32 = query.full_precision || query.weight_type == WeightType::F32;
    let kernel = operations / if is_f32 { rates.operations_in_f32 } else { rates.operations };
    let activations =
        3.0 * rates.round_trip + 4.0 * batch * (inputs + choices * rows) / rates.staged;
    let on_gpu = activations + upload.max(kernel);
    let on_cpu =
        (operations / cpu_gflops).max(query.cpu_gbps.map_or(0.0, |gbps| bytes / gbps)) / 1e9;
    Ok(Decision { offload: on_gpu < on_cpu, seconds: Some([on_gpu, on_cpu]) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATES: Rates = Rates {
        pinned: 40e9,
        staged: 20e9,
        operations: 1e14,
        operations_in_f32: 1e11,
        round_trip: 50e-6,
    };
    const EXPERTS: Op = Op::ExpertMatmul { expert_count: 128, experts_per_token: 8 };
    const QUERY: OffloadQuery = OffloadQuery {
        op: Op::Matmul,
        location: WeightLocation::Host,
        weight_type: WeightType::Q4_K,
        rows: 14336,
        columns: 4096,
        batch: 32,
        full_precision: false,
        x_per_expert: false,
        cpu_gflops: Some(500.0),
        cpu_gbps: None,
    };

    fn least_batch(query: OffloadQuery, rates: Option<Rates>) -> Option<u64> {
        (0..5000).find(|&batch| decide(&OffloadQuery { batch, ..query }, rates).unwrap().offload)
    }

    #[test]
    fn the_rule_counts_tokens_and_never_moves_a_lookup() {
        for op in [Op::Matmul, EXPERTS, Op::Other] {
            assert_eq!(least_batch(OffloadQuery { op, ..QUERY }, None), Some(32));
            assert_eq!(
                least_batch(OffloadQuery { op, cpu_gflops: None, ..QUERY }, Some(RATES)),
                Some(32)
            );
        }
        let resident = OffloadQuery { location: WeightLocation::Gpu, ..QUERY };
        assert_eq!(least_batch(resident, None), Some(0));
        assert_eq!(least_batch(OffloadQuery { op: Op::RowLookup, ..resident }, Some(RATES)), None);
    }

    #[test]
    fn measured_rates_move_the_least_batch() {
        // 33 MB take 1.65 ms staged and 0.83 ms pinned. A token takes the CPU 0.235 ms.
        let with = |query| least_batch(query, Some(RATES));
        assert_eq!(with(QUERY), Some(8));
        assert_eq!(with(OffloadQuery { location: WeightLocation::Pinned, ..QUERY }), Some(5));
        assert_eq!(with(OffloadQuery { cpu_gbps: Some(10.0), ..QUERY }), Some(1));
        // All 128 take 211 ms, and each token gains 1.86 ms, or 0.446 on the faster CPU.
        assert_eq!(with(OffloadQuery { op: EXPERTS, ..QUERY }), Some(114));
        assert_eq!(
            with(OffloadQuery { op: EXPERTS, cpu_gflops: Some(2000.0), ..QUERY }),
            Some(475)
        );
        assert_eq!(with(OffloadQuery { op: EXPERTS, x_per_expert: true, ..QUERY }), Some(115));
        assert_eq!(with(OffloadQuery { full_precision: true, ..QUERY }), None);
    }

    #[test]
    fn nonsense_is_refused() {
        let none = Op::ExpertMatmul { expert_count: 0, experts_per_token: 0 };
        for query in [
            OffloadQuery { cpu_gflops: Some(f64::NAN), ..QUERY },
            OffloadQuery { columns: 100, ..QUERY },
            OffloadQuery { op: none, ..QUERY },
        ] {
            assert_eq!(decide(&query, None).unwrap_err().kind(), crate::ErrorKind::InvalidArgument);
        }
    }
}

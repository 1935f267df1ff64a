//! Rules for a call that launches libraries' kernels. Nobody can edit those, so the edits are to
//! what is called: fusing, choosing a layout, removing work or replacing a kernel.

use super::suspect::{Bottleneck, Suspect};
use crate::kernel_name::KernelName;
use crate::profile::{Kernel, Profile};
use crate::text;

/// Parts of the names of cuDNN's kernels that only reorder or pad a tensor, in lower case.
const REORDERING: [&str; 5] = [
    "nchwtonhwc",
    "nhwctonchw",
    "nhwcaddpadding",
    "tensortransform",
    "converttensor",
];
/// Parts of the names of GEMMs, convolutions and attention, in lower case.
const PRODUCTS: [&str; 17] = [
    "gemm", "gemv", "nvjet", "xmma", "cutlass", "cublas", "splitk", "conv1d", "conv2d", "conv3d",
    "convol", "conv_", "dgrad", "wgrad", "winograd", "flash", "fmha",
];
/// Kernels with a smaller share of the time are not worth a round.
const MIN_SHARE: f64 = 0.02;
/// A library's kernel that is within this factor of the floor is hard to beat.
const NEAR_FLOOR: f64 = 1.5;
const MAX_NAMED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Own,
    Product,
    Reordering,
    /// Any other kernel of a library: elementwise, a reduction, a norm or pooling.
    Light,
}

impl Kind {
    fn of(kernel: &Kernel) -> Self {
        let name = kernel.name.to_lowercase();
        let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let counters = kernel.counters.as_ref();
        let uses_tensor_cores = counters.is_some_and(|counters| counters.tensor_busy > 0.1);
        if !kernel.is_from_library() {
            Self::Own
        } else if has_any(&REORDERING) {
            Self::Reordering
        } else if uses_tensor_cores || has_any(&PRODUCTS) || name.starts_with("triton_tem_") {
            Self::Product
        } else {
            Self::Light
        }
    }
}

/// A call's launches of one kind, each with its share of the call's time.
struct Group<'a> {
    launches: Vec<(&'a Kernel, f64)>,
    /// Whether the shares were measured. Otherwise they are taken to be equal.
    is_timed: bool,
}

impl<'a> Group<'a> {
    fn of(profile: &'a Profile, kind: Kind) -> Self {
        let measured = profile.shares();
        let is_timed = measured.is_some();
        let count = profile.kernels.len();
        let shares = measured.unwrap_or_else(|| vec![1.0 / count as f64; count]);
        let mut launches = Vec::from_iter(profile.kernels.iter().zip(shares));
        launches.retain(|(kernel, _)| Kind::of(kernel) == kind);
        launches.sort_by(|a, b| b.1.total_cmp(&a.1));
        Self { launches, is_timed }
    }

    fn share(&self) -> f64 {
        self.launches.iter().map(|(_, share)| share).sum()
    }

    /// Such as "2 launches (`mul`, `relu`), which take 12% of the time".
    fn described(&self) -> String {
        let mut names = Vec::new();
        for (kernel, _) in &self.launches {
            let name = match &kernel.operator {
                Some(operator) => operator.split('(').next().unwrap_or_default().to_owned(),
                None => KernelName::of(&kernel.name).to_string(),
            };
            let quoted = format!("`{}`", text::clip(&name, 60));
            if !name.is_empty() && !names.contains(&quoted) {
                names.push(quoted);
            }
        }
        if names.len() > MAX_NAMED {
            names.truncate(MAX_NAMED);
            names.push("others".into());
        }
        let mut described = text::count(self.launches.len(), "library kernel");
        if !names.is_empty() {
            described += &format!(" ({})", names.join(", "));
        }
        if self.is_timed && self.share() < 0.995 {
            described += &format!(", in {:.0}% of its time", 100.0 * self.share());
        }
        described
    }
}

/// The gain of saving a share of the time.
fn gain_of(saved: f64) -> f64 {
    1.0 / (1.0 - saved.min(0.95))
}

/// `floor_share` is the roofline's share of the call's time, if it is known.
pub fn suspects(profile: &Profile, floor_share: Option<f64>) -> Vec<Suspect> {
    let products = Group::of(profile, Kind::Product);
    let light = Group::of(profile, Kind::Light);
    let reordering = Group::of(profile, Kind::Reordering);
    let found = [
        unfused(profile, &light, &products, floor_share),
        layout_changes(&reordering),
        library_product(&products, floor_share),
    ];
    found.into_iter().flatten().collect()
}

fn unfused(
    profile: &Profile,
    light: &Group,
    products: &Group,
    floor_share: Option<f64>,
) -> Option<Suspect> {
    let share = light.share();
    if share < MIN_SHARE {
        return None;
    }
    let described = light.described();
    if profile.kernels.len() == 1 {
        return Some(Suspect {
            bottleneck: Bottleneck::LibraryKernel,
            evidence: format!("it runs only {described}"),
            next_edit: "Replace the library's kernel with one that is written for these shapes, \
                        and reads each value once"
                .into(),
            gain: floor_share.map_or(1.2, |floor| (1.0 / floor).sqrt().max(1.0)),
        });
    }
    let (next_edit, saved) = if products.launches.is_empty() {
        // The fused kernel still makes one of the passes.
        let passes = profile.kernels.len() as f64;
        let edit = "Fuse its kernels into one, which keeps the intermediates in registers";
        (edit, share * (1.0 - 1.0 / passes))
    } else {
        let edit = "Fuse the kernels around the GEMM or convolution, bias included, into one pass \
                    after the library's call, or into the epilogue of a product of your own";
        (edit, 0.75 * share)
    };
    Some(Suspect {
        bottleneck: Bottleneck::Unfused,
        evidence: format!("it makes separate passes over memory with {described}"),
        next_edit: next_edit.into(),
        gain: gain_of(saved),
    })
}

fn layout_changes(reordering: &Group) -> Option<Suspect> {
    let share = reordering.share();
    (share >= MIN_SHARE).then(|| Suspect {
        bottleneck: Bottleneck::LayoutChanges,
        evidence: format!("it only changes layouts with {}", reordering.described()),
        next_edit:
            "Give cuDNN channels-last inputs and weights, and change the layout only inside \
                    kernels that read or write the tensor anyway"
                .into(),
        gain: gain_of(0.75 * share),
    })
}

fn library_product(products: &Group, floor_share: Option<f64>) -> Option<Suspect> {
    let share = products.share();
    if share < MIN_SHARE {
        return None;
    }
    let described = products.described();
    let longest = products.launches[0].0.counters.as_ref();
    let is_busy = longest.is_some_and(|counters| counters.tensor_busy >= 0.85);
    let is_slow = |floor: &f64| products.is_timed && !is_busy && share > NEAR_FLOOR * floor;
    Some(match floor_share.filter(is_slow) {
        Some(floor) => Suspect {
            bottleneck: Bottleneck::LibraryKernel,
            evidence: format!(
                "it does its products with {described}, which is {:.1} times the whole task's floor",
                share / floor
            ),
            next_edit: "Replace the library's GEMM or convolution with a kernel that is written \
                        for these shapes, and fuse what follows into its epilogue"
                .into(),
            gain: gain_of((share - NEAR_FLOOR * floor) / 2.0),
        },
        None => Suspect {
            bottleneck: Bottleneck::Arithmetic,
            evidence: format!("it does its products with {described}"),
            next_edit: "Keep the library's GEMM or convolution, unless exact algebra makes it \
                        smaller: fold scales into the weights, or reduce before multiplying"
                .into(),
            gain: gain_of(0.02 * share),
        },
    })
}

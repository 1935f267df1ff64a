//! Cutting the tree of calls into regions that do not overlap in time.

use std::collections::{BTreeMap, BTreeSet};

use hone_core::scan::{DEFAULT_HEADROOM, share_saved};

use super::profile::{Node, Profile, SiteId};

/// A region with less of the time is not worth a run.
pub const MIN_SHARE: f64 = 0.02;
/// If its parts have this much of a module's time, there is little between them to fuse.
const MAX_SHARE_OF_PARTS: f64 = 0.75;
/// A call of more operators than this is too much for one kernel. Views count too.
const MAX_OPERATORS: u64 = 64;

/// One site's calls, other than those inside a chosen region.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub site: SiteId,
    pub calls: u64,
    pub share: f64,
    /// How many times faster it would be at its floor.
    pub headroom: Option<f64>,
}

impl Part {
    /// The share of the whole time that would be saved at its floor.
    pub fn saving(&self) -> f64 {
        share_saved(self.share, self.headroom.unwrap_or(DEFAULT_HEADROOM))
    }
}

/// No two of its parts overlap in time.
#[derive(Debug)]
pub struct Partition {
    /// The regions that should be tasks. The one with the most to gain is first.
    pub chosen: Vec<Part>,
    /// The other sites, each without the time of its children. The longest is first.
    pub others: Vec<Part>,
}

impl Partition {
    pub fn of(profile: &Profile) -> Self {
        let chooser = Chooser::new(profile);
        let mut sites = BTreeSet::new();
        for root in &profile.roots {
            sites.extend(chooser.cut(root, false).iter().map(|node| node.site));
        }
        // A site may have most of its time inside another that was chosen.
        loop {
            let partition = Self::with(profile, &sites);
            let small = partition.chosen.iter().find(|part| part.share < MIN_SHARE);
            match small {
                Some(part) => sites.remove(&part.site),
                None => return partition,
            };
        }
    }

    fn with(profile: &Profile, sites: &BTreeSet<SiteId>) -> Self {
        let mut totals: BTreeMap<SiteId, (u64, f64, Option<f64>)> = BTreeMap::new();
        let mut unseen = Vec::from_iter(&profile.roots);
        while let Some(node) = unseen.pop() {
            let is_whole = sites.contains(&node.site) || node.children.is_empty();
            let (calls, seconds, floor) = totals.entry(node.site).or_insert((0, 0.0, Some(0.0)));
            *calls += node.calls;
            *seconds += node.seconds;
            let own_floor = node.floor_seconds.filter(|_| is_whole);
            *floor = floor.zip(own_floor).map(|(sum, own)| sum + own);
            if !is_whole {
                *seconds -= seconds_of(&node.children);
                unseen.extend(&node.children);
            }
        }
        let parts = totals.into_iter().map(|(site, (calls, seconds, floor))| {
            let floor = floor.filter(|floor| *floor > 0.0);
            Part {
                site,
                calls,
                share: (seconds / profile.seconds).clamp(0.0, 1.0),
                headroom: floor.map(|floor| (seconds / floor).max(1.0)),
            }
        });
        let (mut chosen, mut others): (Vec<_>, Vec<_>) =
            parts.partition(|part| sites.contains(&part.site));
        chosen.sort_by(|one, other| other.saving().total_cmp(&one.saving()));
        others.sort_by(|one, other| other.share.total_cmp(&one.share));
        Self { chosen, others }
    }

    /// The speed-up of the whole, if every chosen region ran at its floor.
    pub fn max_speedup(&self) -> Option<f64> {
        let mut remaining = 1.0;
        for part in &self.chosen {
            remaining -= part.headroom.map(|_| part.saving())?;
        }
        Some(1.0 / remaining)
    }
}

struct Chooser<'a> {
    profile: &'a Profile,
    /// Each site's time, wherever it was called.
    seconds: Vec<f64>,
}

impl<'a> Chooser<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut seconds = vec![0.0; profile.sites.len()];
        let mut unseen = Vec::from_iter(&profile.roots);
        while let Some(node) = unseen.pop() {
            seconds[node.site] += node.seconds;
            unseen.extend(&node.children);
        }
        Self { profile, seconds }
    }

    /// Returns `node` if it is best taken whole, and otherwise the regions inside it.
    fn cut(&self, node: &'a Node, is_in_module: bool) -> Vec<&'a Node> {
        let site = &self.profile.sites[node.site];
        let children = node.children.iter();
        let parts = children.flat_map(|child| self.cut(child, is_in_module || site.is_module));
        let parts = Vec::from_iter(parts);
        if site.obstacle.is_some() || self.seconds[node.site] < MIN_SHARE * self.profile.seconds {
            return parts;
        }
        let is_model = site.is_module && !is_in_module;
        let is_large = node.operators > MAX_OPERATORS * node.calls;
        // An MLP is nearly all `nn.Linear`, and what a kernel gains there is from fusing them.
        let is_own = |part: &&Node| !self.profile.sites[part.site].is_torch_layer;
        let own_parts = Vec::from_iter(parts.iter().copied().filter(is_own));
        // torch.compile fuses what lies between the parts into them, and cannot once they are ops.
        let between = node.seconds - seconds_of(parts.iter().copied());
        let needs_fusing = self.profile.compiled && between >= MIN_SHARE * self.profile.seconds;
        let is_its_parts =
            !needs_fusing && seconds_of(own_parts.clone()) > MAX_SHARE_OF_PARTS * node.seconds;
        if is_its_parts || (is_model && !own_parts.is_empty()) || (is_large && !parts.is_empty()) {
            return parts;
        }
        vec![node]
    }
}

fn seconds_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> f64 {
    nodes.into_iter().map(|node| node.seconds).sum()
}

#[cfg(test)]
mod tests {
    use super::super::profile::Site;
    use super::*;

    const NAMES: [&str; 6] = ["Model", "Block", "Attention", "Mlp", "Norm", "Gelu"];

    fn node(name: &str, seconds: f64, floor: f64, children: Vec<Node>) -> Node {
        Node {
            site: NAMES.iter().position(|one| *one == name).unwrap(),
            calls: 1,
            seconds,
            operators: 10,
            floor_seconds: Some(floor),
            children,
        }
    }

    /// The attention has a norm of its own, and the MLP is nearly at its floor.
    fn model() -> Profile {
        let parts = vec![
            node("Norm", 10.0, 1.0, vec![]),
            node("Attention", 20.0, 5.0, vec![node("Norm", 4.0, 1.0, vec![])]),
            node("Mlp", 30.0, 25.0, vec![node("Gelu", 3.0, 1.0, vec![])]),
        ];
        let block = node("Block", 62.0, 30.0, parts);
        let site = |name: &str| Site {
            name: name.into(),
            file: "model.py".into(),
            is_module: true,
            is_torch_layer: false,
            obstacle: None,
        };
        Profile {
            seconds: 100.0,
            sites: NAMES.map(site).into(),
            roots: vec![node("Model", 100.0, 60.0, vec![block])],
            ..Profile::default()
        }
    }

    fn percents(parts: &[Part]) -> Vec<(&'static str, u32)> {
        let percent = |part: &Part| (NAMES[part.site], (100.0 * part.share).round() as u32);
        parts.iter().map(percent).collect()
    }

    #[test]
    fn regions_are_ranked_by_their_gain_and_no_time_counts_twice() {
        let partition = Partition::of(&model());
        let expected = [("Attention", 20), ("Norm", 10), ("Mlp", 30)];
        assert_eq!(percents(&partition.chosen), expected);
        assert_eq!(percents(&partition.others), [("Model", 38), ("Block", 2)]);
        assert!((partition.max_speedup().unwrap() - 100.0 / 71.0).abs() < 1e-9);
    }

    #[test]
    fn a_block_with_much_between_its_parts_is_one_region_unless_it_is_large() {
        let mut profile = model();
        profile.roots[0].children[0].seconds = 90.0;
        assert_eq!(percents(&Partition::of(&profile).chosen), [("Block", 90)]);
        profile.roots[0].children[0].operators = 100;
        assert_eq!(Partition::of(&profile).chosen.len(), 3);
    }

    #[test]
    fn in_a_compiled_script_a_little_between_the_parts_keeps_a_block_whole() {
        let regions = |compiled, seconds| {
            let mut profile = model();
            profile.compiled = compiled;
            profile.roots[0].children[0].seconds = seconds;
            Partition::of(&profile).chosen.len()
        };
        assert_eq!(regions(true, 63.0), 1);
        assert_eq!(regions(true, 61.0), 3);
        assert_eq!(regions(false, 63.0), 3);
    }

    #[test]
    fn a_region_that_cannot_be_a_task_gives_way_to_its_parts() {
        let mut profile = model();
        for site in [1, 2] {
            profile.sites[site].obstacle = Some("it takes a cache".into());
        }
        let chosen = percents(&Partition::of(&profile).chosen);
        assert_eq!(chosen, [("Norm", 14), ("Mlp", 30)]);
    }

    #[test]
    fn torchs_own_layers_are_regions_only_outside_a_module_that_can_fuse_them() {
        let mut profile = model();
        profile.roots[0].children[0].children[2].children[0].seconds = 28.0;
        let longest = |profile: &Profile| {
            let chosen = percents(&Partition::of(profile).chosen);
            chosen.into_iter().max_by_key(|(_, percent)| *percent)
        };
        assert_eq!(longest(&profile), Some(("Gelu", 28)));
        profile.sites[5].is_torch_layer = true;
        assert_eq!(longest(&profile), Some(("Mlp", 30)));
        // A cache reaches a module through the block around it.
        for site in [1, 3] {
            profile.sites[site].obstacle = Some("it takes a cache".into());
        }
        assert_eq!(longest(&profile), Some(("Gelu", 28)));
    }

    #[test]
    fn a_site_whose_time_is_mostly_inside_another_region_gets_no_task() {
        let mut profile = model();
        profile.roots[0].children[0].children[0].seconds = 1.0;
        let chosen = percents(&Partition::of(&profile).chosen);
        assert_eq!(chosen, [("Attention", 20), ("Mlp", 30)]);
    }
}

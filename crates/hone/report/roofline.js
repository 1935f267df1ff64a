// The roofline: each workload's rate of work, under the GPU's measured ceilings.

// A roof says what the y axis counts (`work`), what the x axis is (`across`), and how high the
// ceiling is `at` each x.
// There is none for arithmetic whose rate was not measured.
function arithmeticRoof(
  { bytes_per_second: bandwidth, tensor_flops: tensor, fp32_flops: fp32, fp16_only: fp16Only },
  precision,
) {
  const sinceAmpere = fp16Only ? null : tensor;
  const peak = /fp16/.test(precision)
    ? tensor
    : /bf16/.test(precision)
      ? sinceAmpere
      : /tf32/.test(precision)
        ? sinceAmpere / 2
        : /fp32/.test(precision)
          ? fp32
          : null;
  if (!peak) return null;
  return {
    work: (workload) => workload.flops,
    unit: "TFLOP/s",
    across: (workload) => workload.flops / workload.bytes,
    acrossUnit: "FLOP for each byte",
    at: (intensity) => Math.min(intensity * bandwidth, peak),
    knee: [peak / bandwidth],
    name: `measured: ${digits(bandwidth / 1e12)} TB/s, ${digits(peak / 1e12)} TFLOP/s`,
  };
}

const copyRoof = ({ bytes_per_second: bandwidth }) => ({
  work: (workload) => workload.bytes,
  unit: "TB/s",
  across: (workload) => workload.bytes / 1e6,
  acrossUnit: "MB that a call must move",
  at: () => bandwidth,
  knee: [],
  name: `a large copy: ${digits(bandwidth / 1e12)} TB/s`,
});

// The sides of a workload share one x, and a kernel that ties has its rival's y too. So each group
// of points is spread a little, and is moved right if it would cover the group before it.
const POINT_SPACING = 10;

function centresOf(groups, x, right) {
  const gap = Math.min(3.4 * POINT_SPACING, (right - 60) / groups.length);
  const byPlace = [...groups].sort((a, b) => a.across - b.across);
  const centres = new Map();
  let previous = -Infinity;
  for (const [index, group] of byPlace.entries()) {
    const furthest = right - gap * (groups.length - index - 0.5);
    previous = Math.min(Math.max(x(group.across), previous + gap), furthest);
    centres.set(group, previous);
  }
  return centres;
}

function rooflineChart(workloads, ceilings, precision) {
  if (!ceilings) return soft("Ceilings are measured only on a GPU.");
  const countsFlops = workloads.some((workload) => workload.flops);
  const roof = (countsFlops && arithmeticRoof(ceilings, precision)) || copyRoof(ceilings);
  const groups = workloads
    .filter((workload) => roof.work(workload) && workload.bytes)
    .map((workload) => ({
      name: workload.name,
      across: roof.across(workload),
      points: workload.sides.map((side) => ({
        ...side,
        rate: roof.work(workload) / side.seconds / 1e12,
      })),
    }));
  if (!groups.length) return soft("Nothing has been timed yet.");
  const [least, most] = extent([...roof.knee, ...groups.map((group) => group.across)]);
  const corners = [least / 4, ...roof.knee, most * 3].map((across) => ({
    across,
    rate: roof.at(across) / 1e12,
  }));
  const points = groups.flatMap((group) => group.points);
  const [slowest, fastest] = extent([...corners, ...points].map((point) => point.rate));
  const drawn = chart((width) => {
    const x = logarithmic([least / 4, most * 3], [48, width - 6], 5);
    const y = logarithmic([slowest / 1.3, fastest * 1.3], [206, 30], 5);
    const centres = centresOf(groups, x, width - 6);
    const drawGroup = (group, index) => {
      const centre = centres.get(group);
      const [top, bottom] = extent(group.points.map((point) => y(point.rate)));
      const point = ({ colour, label, rate }, n) => {
        const cx = centre + POINT_SPACING * (n - (group.points.length - 1) / 2);
        const title = svg("title", {}, `${group.name}, ${label}: ${digits(rate)} ${roof.unit}`);
        return svg("circle", { class: colour, cx, cy: y(rate), r: 4.5 }, title);
      };
      // A group that was moved is not under its own part of the roof, so its ceiling is marked.
      const ceiling = y(roof.at(group.across) / 1e12);
      const labelY = Math.min(top, ceiling) - 11;
      return [
        svg("path", { class: "grid", d: `M${centre} ${labelY + 3}V${bottom}` }),
        path("ink thin", `M${centre - 1.5 * POINT_SPACING} ${ceiling}h${3 * POINT_SPACING}`),
        words(centre, labelY, String(index + 1), "middle", "name"),
        group.points.map(point),
      ];
    };
    return picture(
      width,
      246,
      "Roofline",
      rules(y, 48, width, digits),
      x.ticks.map((n) => words(x(n), 222, digits(n), "middle")),
      words(0, 10, roof.unit),
      words(width, 242, roof.acrossUnit, "end"),
      path(
        "base dashed",
        `M${corners.map(({ across, rate }) => `${x(across)} ${y(rate)}`).join("L")}`,
      ),
      groups.map(drawGroup),
    );
  });
  const names = legend(...groups.map((group, index) => ["ink", String(index + 1), group.name]));
  return [
    drawn,
    names,
    sidesLegend(workloads, "●", ["ink", "─", "its ceiling"], ["base", "┄", roof.name]),
  ];
}

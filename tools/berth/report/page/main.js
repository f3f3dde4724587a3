// Fills the page from the data that is embedded in it, whose keys are those of `berth compare --json`.

const report = JSON.parse(byId("data").textContent);
const plots = {
  timeline: new Plot(byId("timeline")),
  map: new Plot(byId("map"), { zoomsY: true }),
  traffic: new Plot(byId("traffic")),
};

const paragraph = (...children) => element("p", {}, ...children);
const sizeColumn = (title, key) => ({ title, value: (row) => row[key], format: formatSize });
const policyColumn = { title: "Policy", value: (row) => row.policy };
const needsColumn = { title: "Works with", value: (row) => row.needs_handles ? "Handles" : "raw pointers" };

function showVerdict(host, answer) {
  const recommendation = (title, advised) => !advised ? [] : [
    paragraph(element("b", {}, title), ` ${advised.spec}. ${advised.cost}`),
    ...advised.lines.map((line) => element("code", {}, line)),
  ];
  host.replaceChildren(
    element("p", { className: "headline" }, answer.advice),
    ...recommendation("With raw pointers, as under PyTorch:", answer.with_raw_pointers),
    ...recommendation("With Handles, in a runtime of your own:", answer.with_handles));
}

const advisedIn = (answer) => (row) => [answer.with_raw_pointers, answer.with_handles].some((one) => one?.policy === row.policy);

function showFindings(trace) {
  // The flame graph says more of the peak than its lines would.
  const linesOf = (finding) => finding.kind === "peak" && trace.flame_graph ? [] : finding.lines;
  byId("findings").replaceChildren(...trace.findings.map((finding) => element("div", { className: `finding ${finding.kind}` },
    element("p", { className: "headline" }, finding.title), ...linesOf(finding).map((line) => paragraph(line)))));
}

function showNotices(trace) {
  const notice = (title, ...texts) => element("div", { className: "notice" }, paragraph(element("b", {}, title), " ", texts.join(" ")));
  const failed = trace.policies.find((policy) => policy.policy === "torch" && policy.failure);
  byId("notices").replaceChildren(
    ...trace.out_of_memory.map((event) => notice(event.title, event.explanation, event.remedy)),
    ...failed ? [notice(`PyTorch's rules fail at event ${formatCount(failed.failure.event)}.`, failed.failure.explanation)] : [],
    ...trace.warnings.map((warning) => notice("Warning:", `${warning}.`)));
}

function showPolicies(trace) {
  const ifCompleted = (column) => ({ ...column, value: (row) => row.completed ? column.value(row) : null });
  const outcome = (row) => row.completed ? "yes" : `no${row.failure ? `: ${row.failure.cause}` : ""}`;
  showTable(byId("policies"), [
    policyColumn,
    ...trace.policies.every((row) => row.completed) && !trace.capacity_bytes ? [] : [{ title: "Fits", value: outcome }],
    sizeColumn("Least memory", "least_capacity_bytes"),
    { title: "Of live", value: (row) => row.least_capacity_bytes && row.least_capacity_bytes / trace.peak_live_bytes, format: formatRatio },
    ...[
      sizeColumn("Peak reserved", "peak_reserved_bytes"),
      sizeColumn("Moved", "moved_bytes"),
      sizeColumn("Remapped", "remapped_bytes"),
      ...trace.policies.some((row) => row.spilled_bytes) ? [sizeColumn("Spilled", "spilled_bytes")] : [],
      { title: "Driver calls", value: (row) => row.driver_calls, format: formatCount },
      ...trace.policies.some((row) => row.host_waits) ? [{ title: "Host waits", value: (row) => row.host_waits, format: formatCount }] : [],
      { title: "Time/event", value: (row) => row.ns_per_event, format: (time) => `${formatCount(time)} ns` },
    ].map(ifCompleted),
    needsColumn,
  ], trace.policies, advisedIn(trace));

  const atLeast = trace.policies.filter((row) => row.ran_as !== row.policy).map((row) => row.policy);
  byId("table-note").textContent = [
    trace.simulated ? "The policies' figures are simulated: no byte was copied, and no driver was called." : `Measured on ${trace.backend}.`,
    trace.capacity_bytes ? `Each ran in ${formatSize(trace.capacity_bytes)}.` : atLeast.length > 0 && `Run at their least memory: ${atLeast.join(", ")}.`,
    trace.is_estimated && "The trace is long, so the least memory is an estimate.",
  ].filter(Boolean).join(" ");
}

function showGroups(id, title, groups) {
  byId(`${id}-section`).hidden = groups.length === 0;
  showTable(byId(id), [
    { title, value: (row) => row.name },
    sizeColumn("At the peak", "bytes_at_peak"),
    { title: "Blocks", value: (row) => row.blocks_at_peak, format: formatCount },
    sizeColumn("Allocated in all", "bytes"),
  ], groups);
}

function showTrace(trace) {
  const recorded = trace.recorded_peak_reserved_bytes;
  byId("title").textContent = trace.trace.split("/").pop();
  byId("facts").textContent = [
    trace.format + (trace.device === null ? "" : `, device ${trace.device}`),
    `${formatCount(trace.allocations)} allocations`,
    trace.steps > 0 && `${formatCount(trace.steps)} steps`,
    `peak live ${formatSize(trace.peak_live_bytes)}`,
    recorded !== null && `the recorded run reserved ${formatSize(recorded)}`,
    trace.simulated && "policies simulated",
  ].filter(Boolean).join(" \u00b7 ");
  showFindings(trace);
  showNotices(trace);
  showPeak(trace);
  showVerdict(byId("verdict"), trace);
  showPolicies(trace);
  showTimeline(plots.timeline, trace);
  showMap(plots.map, trace, [RECORDED, "torch"]);
  showTraffic(plots.traffic, trace);
  showGroups("pools", "Pool", trace.by_pool);
  showGroups("sites", "Call site", trace.by_call_site);
}

function showSummary({ summary, traces }) {
  const ratioColumn = (title, key) => ({ title, value: (row) => row[key], format: formatRatio });
  byId("summary").hidden = false;
  byId("summary-title").textContent = `All ${summary.traces} traces${traces[0].simulated ? ", simulated" : ""}`;
  showVerdict(byId("summary-verdict"), summary);
  showTable(byId("summary-table"), [
    policyColumn,
    { title: "Completes", value: (row) => row.completed_traces, format: formatCount },
    sizeColumn("Least memory", "least_capacity_bytes"),
    ratioColumn("Mean of live", "mean_ratio"),
    ratioColumn("Worst", "worst_ratio"),
    sizeColumn("Moved", "moved_bytes"),
    sizeColumn("Remapped", "remapped_bytes"),
    needsColumn,
  ], summary.policies, advisedIn(summary));
  const choice = byId("trace-choice");
  choice.append(...traces.map((trace) => element("option", {}, trace.trace)));
  choice.selectedIndex = traces.indexOf(firstShown);
  choice.onchange = () => showTrace(traces[choice.selectedIndex]);
}

const firstShown = report.traces.find((trace) => trace.leaks.length > 0) ??
  report.traces.find((trace) => trace.trace === report.summary.largest_trace);
if (report.traces.length > 1) showSummary(report);
showTrace(firstShown);
document.title = `Berth: ${byId(report.traces.length > 1 ? "summary-title" : "title").textContent}`;
byId("footer").textContent = `Written by Berth ${report.version}.`;

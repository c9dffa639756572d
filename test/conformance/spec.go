package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// cleanupLimit bounds each clean-up step of a spec that ran out of time.
const cleanupLimit = 15 * time.Second

// A spec is one conformance test.
type spec struct {
	number int // Its place in the whole suite, which names its log.
	name   string
	serial bool
	focus  string // Makes Ginkgo run this spec and no other.
}

// ginkgoReport is the part of Ginkgo's JSON report that the runner reads.
type ginkgoReport struct {
	SuiteDescription string
	SpecReports      []ginkgoNode
}

// A ginkgoNode is a spec, or a step that runs before or after all specs.
type ginkgoNode struct {
	ContainerHierarchyTexts []string
	LeafNodeText            string
	LeafNodeType            string
	State                   string
	IsSerial                bool
	Failure                 struct {
		Message, ForwardedPanic string
		ProgressReport          struct{ CurrentStepText string }
	}
}

func (n ginkgoNode) isSpec() bool { return n.LeafNodeType == "It" }

func (n ginkgoNode) name() string {
	texts := append(slices.Clone(n.ContainerHierarchyTexts), n.LeafNodeText)
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), " ")
}

func (n ginkgoNode) cause() string {
	return cmp.Or(n.Failure.ForwardedPanic, n.Failure.Message, n.State)
}

// takeReport reads a report and deletes it: it lists the whole suite.
func takeReport(path string) (ginkgoReport, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return ginkgoReport{}, err
	}
	var reports [1]ginkgoReport
	if err := json.Unmarshal(text, &reports); err != nil {
		return ginkgoReport{}, fmt.Errorf("%s: %w", path, err)
	}
	return reports[0], os.Remove(path)
}

func listSpecs(ctx context.Context, s suite, work workDir, tag string) ([]spec, error) {
	path := work.path("specs.json")
	cmd := exec.CommandContext(ctx, s.program("e2e.test"), "--ginkgo.dry-run", "--ginkgo.json-report="+path)
	cmd.Env = []string{"HOME=" + string(work)}
	if _, err := output(cmd); err != nil {
		return nil, err
	}
	listing, err := takeReport(path)
	return listing.specsWith(tag), err
}

func (g ginkgoReport) specsWith(tag string) []spec {
	var specs []spec
	for _, node := range g.SpecReports {
		if name := node.name(); node.isSpec() && strings.Contains(name, tag) {
			specs = append(specs, spec{
				name:   name,
				serial: node.IsSerial || strings.Contains(name, "[Serial]") || strings.Contains(name, "[Disruptive]"),
				focus:  "^" + regexp.QuoteMeta(g.SuiteDescription+" "+name) + "$",
			})
		}
	}
	slices.SortFunc(specs, func(a, b spec) int { return strings.Compare(a.name, b.name) })
	for i := range specs {
		specs[i].number = i + 1
	}
	return specs
}

// verdict tells how the named spec fared. It passes only if the report says so
// of it and of every step around it.
func (g ginkgoReport) verdict(name string) (outcome, string) {
	verdict, cause := failed, "the suite did not run the spec"
	for _, node := range g.SpecReports {
		switch ours := node.isSpec() && node.name() == name; {
		case node.isSpec() && !ours:
		case node.State == "passed":
			if ours {
				verdict, cause = passed, ""
			}
		case node.State == "skipped" || node.State == "pending":
			if node.Failure.Message != "" {
				verdict, cause = notRun, "The suite skipped it: "+node.Failure.Message
			}
		case node.State == "timedout":
			if step := node.Failure.ProgressReport.CurrentStepText; step != "" {
				return failed, "timed out at the step: " + step
			}
			return failed, "timed out"
		case ours:
			return failed, node.cause()
		default:
			return failed, node.LeafNodeType + ": " + node.cause()
		}
	}
	return verdict, cause
}

// one runs a spec in a process of its own, since Ginkgo can bound the time of a
// whole run but not that of each spec in it.
func (r *runner) one(ctx context.Context, s spec) result {
	res := result{name: s.name, outcome: notRun}
	if ctx.Err() == nil {
		start := time.Now()
		res.log = fmt.Sprintf("specs/%03d.log", s.number)
		if report, err := r.execute(ctx, s, filepath.Join(r.results, res.log)); err != nil {
			res.outcome, res.cause = failed, err.Error()
		} else {
			res.outcome, res.cause = report.verdict(s.name)
		}
		res.took = time.Since(start)
	}
	switch {
	case res.outcome == passed || ctx.Err() == nil:
	case res.log != "" && r.cluster.alive.Err() != nil:
		res.outcome, res.cause = failed, "Proa stopped during the spec"
	default:
		res.outcome, res.cause = notRun, "The run ended early."
	}
	return res
}

func (r *runner) execute(ctx context.Context, s spec, logPath string) (ginkgoReport, error) {
	logFile, err := os.Create(logPath)
	if err != nil {
		return ginkgoReport{}, err
	}
	defer logFile.Close()
	ctx, cancel := context.WithTimeout(ctx, r.timeout+6*cleanupLimit) // In case Ginkgo's own limits fail.
	defer cancel()

	reportPath := r.cluster.work.path(fmt.Sprintf("%d.json", s.number))
	cmd := exec.CommandContext(ctx, r.suite.program("e2e.test"),
		"--provider=skeleton",
		"--kubeconfig="+r.cluster.kubeconfig(),
		"--kubectl-path="+r.cluster.work.path("kubectl"),
		"--disable-log-dump",
		"--ginkgo.focus="+s.focus,
		"--ginkgo.timeout="+r.timeout.String(),
		"--ginkgo.grace-period="+cleanupLimit.String(),
		"--ginkgo.json-report="+reportPath,
		"--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips",
	)
	cmd.Dir, cmd.Env = string(r.cluster.work), r.cluster.environ()
	cmd.Stdout, cmd.Stderr = logFile, logFile
	exit := cmd.Run()
	report, err := takeReport(reportPath)
	if err != nil && exit != nil {
		err = fmt.Errorf("the suite ended without a report: %w", exit)
	}
	return report, err
}

package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
	Images   string      `xml:"system-out"`
}

type junitCase struct {
	Name    string      `xml:"name,attr"`
	Area    string      `xml:"classname,attr"`
	Seconds float64     `xml:"time,attr"`
	Failure *junitCause `xml:"failure"`
	Skipped *junitCause `xml:"skipped"`
	Log     string      `xml:"system-out,omitempty"`
}

type junitCause struct {
	Headline string `xml:"message,attr"`
	Text     string `xml:",chardata"`
}

func (r *report) saveJUnit(path string) error {
	t := count(r.results)
	s := junitSuite{
		Name:  "Kubernetes " + kubernetesVersion + " conformance",
		Tests: len(r.results), Failures: t.failed, Skipped: t.notRun, Images: r.imagesUsed(),
	}
	for _, res := range r.results {
		c := junitCase{Name: res.name, Area: res.area(), Seconds: res.took.Seconds(), Log: res.log}
		switch cause := (&junitCause{res.headline(), res.cause}); res.outcome {
		case failed:
			c.Failure = cause
		case notRun:
			c.Skipped = cause
		}
		s.Cases = append(s.Cases, c)
	}
	text, err := xml.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(xml.Header), text...), 0o644)
}

// loadJUnit returns the results of earlier runs, by the name of their spec.
func loadJUnit(dirs []string) (map[string]result, error) {
	results := map[string]result{}
	for _, dir := range dirs {
		var s junitSuite
		text, err := os.ReadFile(filepath.Join(dir, "junit.xml"))
		if err == nil {
			err = xml.Unmarshal(text, &s)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the results in %s: %w", dir, err)
		}
		for _, c := range s.Cases {
			res := result{name: c.Name, outcome: passed, took: time.Duration(c.Seconds * float64(time.Second))}
			if c.Failure != nil {
				res.outcome, res.cause = failed, c.Failure.Text
			} else if c.Skipped != nil {
				res.outcome, res.cause = notRun, c.Skipped.Text
			}
			results[c.Name] = res
		}
	}
	return results, nil
}

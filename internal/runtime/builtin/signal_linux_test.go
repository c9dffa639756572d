package builtin

import (
	"syscall"
	"testing"
)

func TestParseStopSignal(t *testing.T) {
	for text, want := range map[string]syscall.Signal{
		"": 15, "SIGQUIT": 3, "int": 2, "9": 9, "SIGRTMIN+3": 37, "RTMAX-1": 63, "SIGRTMIN": 34,
		"SIG": 0, "SIGNOPE": 0, "0": 0, "65": 0,
	} {
		if got, err := parseStopSignal(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("parseStopSignal(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// parsed is a flag's value that hands each text to a function, so that a bad
// one is refused before anything starts.
type parsed struct {
	set  func(string) error
	text string
	many bool // whether values add up
}

func (p *parsed) String() string { return p.text }
func (p *parsed) Type() string   { return "text" }

func (p *parsed) Set(text string) error {
	p.text = text
	return p.set(text)
}

// single is a flag that holds one value.
func single[T any](into *T, parse func(string) (T, error)) pflag.Value {
	return &parsed{set: func(text string) (err error) {
		*into, err = parse(text)
		return err
	}}
}

// repeated is a flag that gains a value each time it is given.
func repeated[T any](into *[]T, parse func(string) (T, error)) pflag.Value {
	return &parsed{many: true, set: func(text string) error {
		value, err := parse(text)
		*into = append(*into, value)
		return err
	}}
}

// commaList is repeated for a flag that also takes several values at once.
func commaList[T any](into *[]T, parse func(string) (T, error)) pflag.Value {
	one := repeated(into, parse)
	return &parsed{many: true, set: func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			if err := one.Set(strings.TrimSpace(item)); err != nil {
				return err
			}
		}
		return nil
	}}
}

func durationOfAtLeast(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err == nil && d < least {
			err = fmt.Errorf("it must be at least %s", least)
		}
		return d, err
	}
}

func isExternalCloud(provider string) (bool, error) {
	if provider != "external" && provider != "" {
		return false, errors.New("no provider is built in: use external, and run the vendor's cloud-controller-manager")
	}
	return provider != "", nil
}

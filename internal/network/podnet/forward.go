//go:build linux

package podnet

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// forwardRules let through what pods send, the answers, and what a Service
// directs to them. They are spelled as `iptables -S` prints them.
var forwardRules = []string{
	"-i " + linkPrefix + "+ -m comment --comment proa -j ACCEPT",
	"-o " + linkPrefix + "+ -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -m comment --comment proa -j ACCEPT",
}

// AllowForwarding adds rules for pods to the FORWARD chain of iptables, if that
// chain is Docker's or drops by default. An accept in a table of our own would
// not overrule it. The rules go last, so the administrator's come first.
func AllowForwarding(ctx context.Context) error {
	return eachForwardChain(ctx, func(program, chain string) error {
		if !strings.Contains(chain, "-P FORWARD DROP") && !strings.Contains(chain, "-j DOCKER") {
			return nil
		}
		for _, rule := range forwardRules {
			if !strings.Contains(chain, rule) {
				if _, err := iptables(ctx, program, "-A FORWARD "+rule); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// RemoveForwarding undoes AllowForwarding.
func RemoveForwarding(ctx context.Context) error {
	return eachForwardChain(ctx, func(program, chain string) error {
		for _, rule := range forwardRules {
			for range strings.Count(chain, rule) {
				if _, err := iptables(ctx, program, "-D FORWARD "+rule); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// eachForwardChain goes through the host's own programs, as Docker does, since
// they know whether its rules are in nftables or in the legacy tables.
func eachForwardChain(ctx context.Context, visit func(program, chain string) error) error {
	for _, program := range []string{"iptables", "ip6tables"} {
		chain, err := iptables(ctx, program, "-S FORWARD")
		if err != nil {
			continue // If it is missing or does not work, it made no rules either.
		}
		if err := visit(program, chain); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func iptables(ctx context.Context, program, args string) (string, error) {
	output, err := exec.CommandContext(ctx, program, strings.Fields("--wait 5 "+args)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, args, err, bytes.TrimSpace(output))
	}
	return string(output), nil
}

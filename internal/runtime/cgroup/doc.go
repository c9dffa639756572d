// Package cgroup hides the difference between cgroups v1 and v2 from the
// built-in runtime and its supervisor. It is empty off Linux.
package cgroup

//go:build race

package webhook

func init() { wipeReleased = true }

package webhook

import (
	"bytes"
	"sync"
	"testing"
)

func TestAPoolsBuffersFitEachOfItsSizes(t *testing.T) {
	capacities := map[*sync.Pool]int{}
	for size := 0; size < 1<<maxPooledBits; size += 1 + size/1000 {
		pool, capacity := poolFor(size)
		if known, ok := capacities[pool]; capacity < size || capacity > size+size/4+1 || (ok && known != capacity) {
			t.Fatalf("%d bytes get %d, from a pool of %d", size, capacity, known)
		}
		capacities[pool] = capacity
	}
}

func TestAReleasedBufferIsWiped(t *testing.T) {
	for name, release := range map[string]func(*[]byte){"body": putBuffer, "patch": putPatchBuffer} {
		buffer := getBuffer(100)
		kept := append((*buffer)[:0], "a field's value"...)
		release(buffer)
		if len(bytes.Trim(kept, "\x00")) > 0 {
			t.Errorf("a slice of a released %s still reads %q", name, kept)
		}
	}
}

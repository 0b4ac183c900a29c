package webhook

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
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

func TestAStalledSenderLeavesRoomForOthers(t *testing.T) {
	for _, size := range []int64{maxInFlight - 1, maxBody} {
		h, _, _ := newTestHandler()
		received, sender := io.Pipe()
		stalled := httptest.NewRequest(http.MethodPost, "/preserve/"+failOpenToken, received)
		stalled.ContentLength = size
		var serving sync.WaitGroup
		serving.Go(func() { h.ServeHTTP(httptest.NewRecorder(), stalled) })
		if _, err := sender.Write([]byte("{")); err != nil { // it returns once the handler reads
			t.Fatal(err)
		}
		if answer := post(h, failOpenToken, scaledDown+strings.Repeat(" ", 3<<20)); answer.Code != http.StatusOK {
			t.Errorf("beside a stalled review of %d bytes: %s", size, answer.Body)
		}
		_ = sender.Close()
		serving.Wait()
		if answer := post(h, failOpenToken, scaledDown+strings.Repeat(" ", maxInFlight)); answer.Code != http.StatusOK {
			t.Errorf("after a stalled review of %d bytes: %s", size, answer.Body)
		}
	}
}

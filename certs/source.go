// Package certs supplies the webhook's serving certificate and the CA bundle that vouches for it.
package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// The names of a folder's files and of a Secret's keys.
const (
	caFile   = "ca.crt"
	certFile = "tls.crt"
	keyFile  = "tls.key"
)

// refreshGap is how soon a changed file is seen, and a failure tried again.
const refreshGap = 2 * time.Second

// Source is a serving certificate that stays current while Start runs.
type Source struct {
	current atomic.Pointer[served]
	// refresh serves the newest good pair. It may block until there is reason to call it again.
	refresh  func(context.Context) error
	onBundle func()
}

// served changes as one, so that the bundle always vouches for the pair.
type served struct {
	pair   *tls.Certificate
	bundle []byte
}

// Pair returns the last good certificate and its key.
func (s *Source) Pair() *tls.Certificate { return s.current.Load().pair }

// CABundle returns the PEM certificates that callers must trust, or nil if none is known.
func (s *Source) CABundle() []byte { return s.current.Load().bundle }

// OnBundle sets, before Start, the listener for a change of CABundle.
func (s *Source) OnBundle(listener func()) { s.onBundle = listener }

// Start keeps the certificate current until ctx ends.
func (s *Source) Start(ctx context.Context) error {
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := s.refresh(ctx)
		if err != nil && err.Error() != logged && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot refresh the certificate; the last good one stays in use")
		}
		logged = fmt.Sprint(err)
	}, refreshGap)
	return nil
}

// ExpiryMetric reports when the certificate now being served expires.
func (s *Source) ExpiryMetric() prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "holdfast_certificate_expiry_timestamp_seconds",
		Help: "When the serving certificate expires, in seconds since the Unix epoch.",
	}, func() float64 { return float64(s.Pair().Leaf.NotAfter.Unix()) })
}

func (s *Source) serve(pair *tls.Certificate, bundle []byte) {
	previous := s.current.Swap(&served{pair: pair, bundle: bundle})
	if s.onBundle != nil && !bytes.Equal(previous.bundle, bundle) {
		s.onBundle()
	}
}

// verify says why a caller that trusts bundle would refuse pair. With no bundle, only the dates are judged.
func verify(pair *tls.Certificate, bundle []byte, now time.Time) error {
	leaf := pair.Leaf
	if now.After(leaf.NotAfter) {
		return fmt.Errorf("tls.crt expired at %s", leaf.NotAfter.Format(time.RFC3339))
	}
	if now.Before(leaf.NotBefore) {
		return fmt.Errorf("tls.crt is not valid until %s", leaf.NotBefore.Format(time.RFC3339))
	}
	if len(bundle) == 0 {
		return nil
	}
	roots, err := certutil.NewPoolFromBytes(bundle)
	if err != nil {
		return fmt.Errorf("ca.crt: %w", err)
	}
	intermediates := x509.NewCertPool()
	for _, der := range pair.Certificate[1:] {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return fmt.Errorf("tls.crt: %w", err)
		}
		intermediates.AddCert(cert)
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: intermediates, CurrentTime: now}
	if _, err := leaf.Verify(options); err != nil {
		return fmt.Errorf("ca.crt does not vouch for tls.crt: %w", err)
	}
	return nil
}

// FromDir serves tls.crt and tls.key from dir, and reloads them when they change. ca.crt may be absent.
// A new pair that is broken, out of date or not signed by ca.crt leaves the last good one serving.
//
// It polls: controller-runtime's watcher would miss a change to ca.crt, or to the chain after the leaf.
func FromDir(dir string) (*Source, error) {
	s := &Source{}
	load := func(lastBundle []byte) error {
		pair, err := tls.LoadX509KeyPair(filepath.Join(dir, certFile), filepath.Join(dir, keyFile))
		bundle, caErr := os.ReadFile(filepath.Join(dir, caFile))
		if err == nil && !errors.Is(caErr, fs.ErrNotExist) {
			err = caErr
		}
		// A ca.crt that is being replaced reads as empty or absent, and callers then still trust the last one.
		if len(bundle) == 0 {
			bundle = lastBundle
		}
		if err == nil {
			err = verify(&pair, bundle, time.Now())
		}
		if err != nil {
			return fmt.Errorf("certificate in %s: %w", dir, err)
		}
		s.serve(&pair, bundle)
		return nil
	}
	s.refresh = func(context.Context) error { return load(s.CABundle()) }
	return s, load(nil)
}

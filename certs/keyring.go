package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	nextCertFile = "next.crt"
	nextKeyFile  = "next.key"

	lifetime = 365 * 24 * time.Hour
	// backdate lets an API server whose clock is behind accept a new certificate.
	backdate = time.Hour
	// recheck caps a wait, since timers stand still while a machine sleeps and certificates age regardless.
	recheck = time.Hour
)

// SelfSigned signs and renews a certificate in memory, for one process. The host is a DNS name or an IP address.
func SelfSigned(host string) (*Source, error) {
	s := &Source{}
	var last renewal
	renew := func() error {
		renewed, err := last.ring.renew(host, time.Now())
		if err == nil {
			last = renewed
			s.serve(last.pair, last.ring[caFile])
		}
		return err
	}
	s.refresh = func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(last.wait()):
			return renew()
		}
	}
	return s, renew()
}

// keyring is the state of a self-signed certificate, in the form of a Secret's data.
//
// Renewal takes two steps, so that no caller meets a certificate before it trusts its CA. With a third of the
// pair's life left, the next pair is issued and its CA joins the bundle. Halfway from then to expiry, the next
// pair is served. The old CA leaves the bundle when it expires, long after the last replica has moved on.
type keyring map[string][]byte

// renewal is a keyring that is fit to serve, its pair, and when to look at it again.
type renewal struct {
	ring keyring
	pair *tls.Certificate
	due  time.Time
}

// renew takes whichever steps are due. It returns an equal keyring if none is.
func (k keyring) renew(host string, now time.Time) (renewal, error) {
	if host == "" {
		return renewal{}, errors.New("no host to sign a certificate for")
	}
	ring := keyring{}
	maps.Copy(ring, k)
	ring[caFile] = unexpired(k[caFile], now)

	pair, pairErr := ring.load(certFile, keyFile, host, now)
	if pairErr == nil && now.Before(stageAt(pair)) {
		return renewal{ring: ring, pair: pair, due: stageAt(pair)}, nil
	}
	next, err := ring.load(nextCertFile, nextKeyFile, host, now)
	if err != nil {
		if next, err = ring.stage(host, now); err != nil {
			return renewal{}, fmt.Errorf("signing a certificate: %w", err)
		}
	}
	if pairErr == nil && now.Before(promoteAt(pair, next)) {
		return renewal{ring: ring, pair: pair, due: promoteAt(pair, next)}, nil
	}
	ring[certFile] = ring[nextCertFile]
	ring[keyFile] = ring[nextKeyFile]
	delete(ring, nextCertFile)
	delete(ring, nextKeyFile)
	return renewal{ring: ring, pair: next, due: stageAt(next)}, nil
}

// wait is how long the renewal can be left alone.
func (r renewal) wait() time.Duration { return min(time.Until(r.due), recheck) }

func stageAt(pair *tls.Certificate) time.Time {
	life := pair.Leaf.NotAfter.Sub(pair.Leaf.NotBefore)
	return pair.Leaf.NotAfter.Add(-life / 3)
}

func promoteAt(pair, next *tls.Certificate) time.Time {
	staged := next.Leaf.NotBefore.Add(backdate)
	return staged.Add(pair.Leaf.NotAfter.Sub(staged) / 2)
}

func (k keyring) stage(host string, now time.Time) (*tls.Certificate, error) {
	next, err := issue(host, now)
	if err != nil {
		return nil, err
	}
	k[caFile] = append(k[caFile], next.ca...)
	k[nextCertFile] = next.cert
	k[nextKeyFile] = next.key
	return k.load(nextCertFile, nextKeyFile, host, now)
}

// load returns one of the keyring's pairs, if a caller that trusts the bundle would accept it for the host.
func (k keyring) load(cert, key string, host string, now time.Time) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(k[cert], k[key])
	if err != nil {
		return nil, err
	}
	if len(k[caFile]) == 0 {
		return nil, errors.New("ca.crt is empty")
	}
	if err := pair.Leaf.VerifyHostname(host); err != nil {
		return nil, err
	}
	return &pair, verify(&pair, k[caFile], now)
}

// unexpired drops the expired certificates of a bundle, and all of one that cannot be read.
func unexpired(bundle []byte, now time.Time) []byte {
	cas, err := certutil.ParseCertsPEM(bundle)
	if err != nil {
		return nil
	}
	var kept []byte
	for _, ca := range cas {
		if !now.After(ca.NotAfter) {
			kept = append(kept, encodePEM(ca.Raw)...)
		}
	}
	return kept
}

// issued is a pair and the CA that signed it, in PEM.
type issued struct{ ca, cert, key []byte }

// issue signs one certificate with a new CA and forgets the CA's key, so nothing else can be signed in its name.
func issue(host string, now time.Time) (issued, error) {
	caKey, caErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, err); err != nil {
		return issued{}, err
	}
	ca := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "holdfast CA " + now.UTC().Format(time.RFC3339)},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "holdfast"},
		NotBefore:   ca.NotBefore,
		NotAfter:    ca.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{host}
	}
	caDER, caErr := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	leafDER, leafErr := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return issued{ca: encodePEM(caDER), cert: encodePEM(leafDER), key: keyPEM}, errors.Join(caErr, leafErr, err)
}

func encodePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}

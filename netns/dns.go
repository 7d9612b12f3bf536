package netns

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"cagerun/policy"
)

const (
	// maxLookups bounds the queries that wait for the upstream resolver at once.
	maxLookups = 512
	// maxDatagram is the size of an answer that every client accepts (RFC 1035).
	maxDatagram = 512
	answerTTL   = 60
)

// serveDatagrams answers DNS over UDP.
func (g *Gateway) serveDatagrams(socket *os.File) error {
	buffer := make([]byte, 4096)
	return g.pump(socket, func(fd int) error {
		n, from, err := unix.Recvfrom(fd, buffer, 0)
		if err != nil {
			return err
		}
		g.queues.heard.Add(1)
		x := g.judgeQuery(buffer[:n])
		if x == nil {
			return nil
		}
		// The socket stays open until every flow has ended. A client asks again
		// if its answer is lost.
		send := func() { _ = unix.Sendto(fd, x.pack(maxDatagram), 0, from) }
		if x.allowed == "" {
			send()
		} else if g.lookups.take() {
			g.flows.Go(func() {
				defer g.lookups.give()
				g.resolve(x)
				send()
			})
		}
		return nil
	})
}

// serveStream answers DNS over TCP.
func (g *Gateway) serveStream(conn net.Conn) {
	cutOff := context.AfterFunc(g.ended, func() { _ = conn.Close() })
	defer func() {
		if !cutOff() { // with queries still unread
			g.lost("lookups")
		}
	}()
	for {
		var size [2]byte
		if _, err := io.ReadFull(conn, size[:]); err != nil {
			return
		}
		query := make([]byte, binary.BigEndian.Uint16(size[:]))
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		x := g.judgeQuery(query)
		if x == nil {
			return
		}
		if x.allowed != "" {
			g.resolve(x)
		}
		answer := x.pack(1<<16 - 1)
		// Queries that follow are judged even if nobody reads the answers.
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}

// An exchange is one query, as the answer that it is getting.
type exchange struct {
	dnsmessage.Message
	// allowed is the name to resolve, if the answer is not final yet.
	allowed string
	// answered, if not nil, is closed once the user has said whether it is allowed.
	answered <-chan struct{}
}

// judgeQuery records a query and answers it, unless that takes the upstream
// resolver. No byte of the query is ever passed on. It gives nil for what is not
// a query.
func (g *Gateway) judgeQuery(query []byte) *exchange {
	process := g.attempts.sender(resolverAddr())
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(query)
	x := &exchange{}
	x.Header = dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RCode: dnsmessage.RCodeFormatError,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}
	questions, err := parser.AllQuestions()
	if headerErr != nil || err != nil || header.Response {
		g.judge.Find(policy.Finding{Rule: policy.NetworkEgress, Target: "a name in a malformed DNS query", Process: process})
		if headerErr != nil || header.Response {
			return nil
		}
		return x
	}
	if len(questions) == 1 && header.OpCode == 0 {
		x.Questions = questions
		g.judgeQuestion(x, process)
		return x
	}
	for i := range questions {
		g.judgeQuestion(&exchange{Message: dnsmessage.Message{Questions: questions[i : i+1]}}, process)
	}
	return x
}

// add says that the name exists, and gives the record if it was asked for.
func (x *exchange) add(kind dnsmessage.Type, body dnsmessage.ResourceBody) {
	x.RCode = dnsmessage.RCodeSuccess
	if q := &x.Questions[0]; q.Type == kind {
		x.Answers = append(x.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: answerTTL},
			Body:   body,
		})
	}
}

func (x *exchange) addAddresses(addrs ...netip.Addr) {
	for _, addr := range addrs {
		if addr.Is4() {
			x.add(dnsmessage.TypeA, &dnsmessage.AResource{A: addr.As4()})
		} else {
			x.add(dnsmessage.TypeAAAA, &dnsmessage.AAAAResource{AAAA: addr.As16()})
		}
	}
}

// pack gives the answer in at most limit bytes.
func (x *exchange) pack(limit int) []byte {
	data, err := x.Pack()
	if err == nil && len(data) > limit {
		x.Truncated, x.Answers = true, nil
		data, err = x.Pack()
	}
	if err != nil {
		x.RCode, x.Questions, x.Answers = dnsmessage.RCodeServerFailure, nil, nil
		data, _ = x.Pack() // a bare header always packs
	}
	return data
}

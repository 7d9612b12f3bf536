// Package reply reads and writes the JSON of the E2B API, and turns each error into
// the HTTP status or the Connect code by which the clients recognise it.
package reply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"cagerun/internal/child"
	"cagerun/internal/termtext"
	"cagerun/runtime/lasting"
	"cagerun/service/job"
	"cagerun/service/sandbox"
)

// A Handler answers a call. Its error becomes the reply.
type Handler func(http.ResponseWriter, *http.Request) error

// ServeHTTP implements http.Handler.
func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		fail(w, r, err)
	}
}

type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

// Refuse makes an error that is sent with an HTTP status.
func Refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Unsupported makes the error for a part of the API that this server lacks.
func Unsupported(what string) error {
	return Refuse(http.StatusNotImplemented, "cagerun does not support %s", what)
}

// Unknown answers every call that has no handler.
func Unknown(_ http.ResponseWriter, r *http.Request) error {
	return Unsupported(fmt.Sprintf("the call %s %q", r.Method, r.URL.Path))
}

type kind struct {
	status int
	code   connect.Code
	causes []error
}

func kinds() []kind {
	return []kind{
		// The clients take this for a sandbox that has ended.
		{http.StatusBadGateway, connect.CodeUnavailable, []error{lasting.ErrEnded}},
		{http.StatusServiceUnavailable, connect.CodeUnavailable, []error{job.ErrClosed}},
		{http.StatusUnauthorized, connect.CodeUnauthenticated, nil},
		{http.StatusForbidden, connect.CodePermissionDenied, []error{fs.ErrPermission, syscall.EROFS}},
		{http.StatusNotFound, connect.CodeNotFound, []error{sandbox.ErrNotFound, fs.ErrNotExist, os.ErrProcessDone}},
		{http.StatusBadRequest, connect.CodeInvalidArgument, nil},
		{http.StatusConflict, connect.CodeAlreadyExists, []error{fs.ErrExist}},
		{http.StatusTooManyRequests, connect.CodeResourceExhausted, []error{job.ErrFull, job.ErrBusy, syscall.EAGAIN}},
		{http.StatusInsufficientStorage, connect.CodeResourceExhausted, []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}},
		{http.StatusNotImplemented, connect.CodeUnimplemented, []error{errors.ErrUnsupported}},
		{http.StatusGatewayTimeout, connect.CodeDeadlineExceeded, []error{context.DeadlineExceeded}},
	}
}

func classify(err error) kind {
	status := 0
	if r, ok := errors.AsType[*refusal](err); ok {
		status = r.status
	} else if child.IsUsage(err) {
		status = http.StatusBadRequest
	}
	for _, k := range kinds() {
		if k.status == status {
			return k
		}
		for _, cause := range k.causes {
			if status == 0 && errors.Is(err, cause) {
				return k
			}
		}
	}
	if _, ofFile := errors.AsType[*fs.PathError](err); ofFile {
		return kind{status: http.StatusBadRequest, code: connect.CodeInvalidArgument}
	}
	return kind{status: http.StatusInternalServerError, code: connect.CodeInternal}
}

// cause prefers the end of the sandbox to whatever that did to the call.
func cause(ctx context.Context, err error) error {
	if why := context.Cause(ctx); errors.Is(why, lasting.ErrEnded) {
		return why
	}
	return err
}

// An Error is the body of a refusal.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// ErrorOf describes an error.
func ErrorOf(err error) *Error { return &Error{classify(err).status, err.Error()} }

// RPC gives an error its Connect code.
func RPC(ctx context.Context, err error) error {
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	err = cause(ctx, err)
	return connect.NewError(classify(err).code, err)
}

func fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Header.Get("Connect-Protocol-Version") != "" || strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+") {
		_ = connect.NewErrorWriter().Write(w, r, RPC(r.Context(), err)) // the client has gone
		return
	}
	body := ErrorOf(cause(r.Context(), err))
	_ = JSON(w, body.Code, body) // a number and a string always marshal
}

// JSON sends a value.
func JSON[T any](w http.ResponseWriter, status int, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(data) // the client has gone
	return nil
}

// Empty sends success with no body.
func Empty(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// Decode reads a body that is empty or one JSON object. An unknown field may ask for
// something that would then not be done, so it is refused.
func Decode[T any](r *http.Request, limit int64) (value T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&value); err == nil {
		if _, err = decoder.Token(); err == nil {
			err = errors.New("more follows it")
		}
	}
	if errors.Is(err, io.EOF) {
		return value, nil
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return value, Refuse(http.StatusBadRequest, "the body is over the limit of %s", termtext.Size(limit))
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return value, Unsupported("the option " + field)
	}
	return value, Refuse(http.StatusBadRequest, "the body is not the JSON object that this call takes: %v", err)
}

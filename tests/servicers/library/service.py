"""A service and its client as one writes them for grpcio and protobuf. Only the import lines are ours."""

import collections
import threading
from concurrent import futures

import library_pb2
import library_pb2_grpc
from tensorwire import grpc
from tensorwire.protobuf import json_format


class Library(library_pb2_grpc.LibraryServicer):
    """Keeps each book as JSON, as a document store would."""

    def __init__(self):
        self.documents, self.lock = {}, threading.Lock()

    def Get(self, request: library_pb2.BookId, context: grpc.ServicerContext) -> library_pb2.Book:
        if request.id not in self.documents:
            context.set_trailing_metadata([("books", str(len(self.documents)))])
            context.abort(grpc.StatusCode.NOT_FOUND, f"no book {request.id}")
        return json_format.Parse(self.documents[request.id], library_pb2.Book())

    def Change(self, request, context):
        with self.lock:
            book = self.Get(request.book, context)
            request.mask.MergeMessage(request.book, book)
            self.documents[book.id] = json_format.MessageToJson(book)
        return book

    def List(self, request, context):
        for number in sorted(self.documents):
            yield self.Get(library_pb2.BookId(id=number), context)

    def Import(self, request_iterator, context):
        for book in request_iterator:
            book.added.GetCurrentTime()
            self.documents[book.id] = json_format.MessageToJson(book)
        return library_pb2.Count(books=len(self.documents))

    def Search(self, request_iterator, context):
        for wanted in request_iterator:
            yield from (book for book in self.List(None, context) if wanted.title in book.title)


class RequireKey(grpc.ServerInterceptor):
    def intercept_service(self, continuation, handler_call_details):
        if ("api-key", "secret") in handler_call_details.invocation_metadata:
            return continuation(handler_call_details)
        return grpc.unary_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "")
        )


def serve():
    options = [("grpc.max_receive_message_length", 1 << 20)]
    server = grpc.server(futures.ThreadPoolExecutor(max_workers=8), interceptors=[RequireKey()], options=options)
    library_pb2_grpc.add_LibraryServicer_to_server(Library(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, f"localhost:{port}"


class Details(collections.namedtuple("Details", "method timeout metadata credentials"), grpc.ClientCallDetails):
    pass


class AddKey(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(Details(details.method, details.timeout or 60, [("api-key", "secret")], None), request)

    intercept_unary_stream = intercept_stream_unary = intercept_stream_stream = intercept_unary_unary


def connect(target):
    channel = grpc.insecure_channel(target)
    grpc.channel_ready_future(channel).result(timeout=60)
    return grpc.intercept_channel(channel, AddKey())

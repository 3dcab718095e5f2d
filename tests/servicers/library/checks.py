"""The service's own tests."""

import asyncio
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import library_pb2
import library_pb2_grpc
import service
from library_pb2 import Book, BookId
from tensorwire import grpc
from tensorwire.protobuf import empty_pb2, json_format, text_format

DUNE = 'id: 9007199254740993 title: "Dune" note { [type.googleapis.com/library.v1.Review] { stars: 5 } }'


class Checks(unittest.TestCase):
    def setUp(self):
        server, self.target = service.serve()
        self.addCleanup(server.stop, None)
        self.stub = library_pb2_grpc.LibraryStub(self.enterContext(service.connect(self.target)))
        self.dune = text_format.Parse(DUNE, Book())
        self.assertEqual(self.stub.Import(iter([self.dune, Book(id=1, title="Emma")])).books, 2)

    def test_a_book_survives_its_json(self):
        book, call = self.stub.Get.with_call(BookId(id=self.dune.id))
        self.assertIs(call.code(), grpc.StatusCode.OK)
        self.assertEqual(json_format.MessageToDict(book)["note"]["stars"], 5)
        self.assertGreater(book.added.ToDatetime().year, 2000)

    def test_only_the_masked_fields_change(self):
        update = library_pb2.Update(book={"id": 1, "authors": ["Austen"]}, mask={"paths": ["authors"]})
        book = self.stub.Change.future(update).result()
        self.assertEqual((book.title, book.authors), ("Emma", ["Austen"]))

    def test_streams(self):
        self.assertEqual([book.title for book in self.stub.List(empty_pb2.Empty())], ["Emma", "Dune"])
        self.assertEqual([book.id for book in self.stub.Search(Book(title=part) for part in ("x", "mm"))], [1])

    def test_errors(self):
        stranger = library_pb2_grpc.LibraryStub(self.enterContext(grpc.insecure_channel(self.target)))
        for method, request, code in [
            (stranger.Get, BookId(id=1), grpc.StatusCode.UNAUTHENTICATED),
            (self.stub.Burn, BookId(id=1), grpc.StatusCode.UNIMPLEMENTED),
            (self.stub.Import, iter([Book(title="x" * (2 << 20))]), grpc.StatusCode.RESOURCE_EXHAUSTED),
            (self.stub.Get, BookId(id=2), grpc.StatusCode.NOT_FOUND),
        ]:
            with self.assertRaises(grpc.RpcError) as caught:
                method(request)
            self.assertEqual(caught.exception.code(), code)
        self.assertEqual(
            (caught.exception.details(), caught.exception.trailing_metadata()), ("no book 2", (("books", "2"),))
        )

    def test_the_servicer_takes_a_mock(self):
        context = mock.create_autospec(grpc.ServicerContext, instance=True)
        context.abort.side_effect = grpc.RpcError
        self.assertRaises(grpc.RpcError, service.Library().Get, BookId(id=1), context)
        context.abort.assert_called_once_with(grpc.StatusCode.NOT_FOUND, "no book 1")

    def test_threads_share_a_stub(self):
        def use(number):
            request = BookId(id=1)
            book = self.stub.Get(request) if number % 2 else self.stub.Get.future(request).result()
            return book.title, len(list(self.stub.Search(iter([book]))))

        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(set(pool.map(use, range(200))), {("Emma", 1)})

    def test_aio(self):
        class Shouting(service.Library):
            async def Search(self, request_iterator, context: grpc.aio.ServicerContext[Book, Book]):
                while (book := await context.read()) is not grpc.aio.EOF:
                    await context.write(Book(title=book.title.upper()))

        async def main():
            server = grpc.aio.server()
            library_pb2_grpc.add_LibraryServicer_to_server(Shouting(), server)
            port = server.add_insecure_port("127.0.0.1:0")
            await server.start()
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                stub = library_pb2_grpc.LibraryStub(channel)
                self.assertEqual([book.title async for book in stub.Search([self.dune])], ["DUNE"])
                with self.assertRaises(grpc.aio.AioRpcError) as caught:
                    await stub.Get(BookId(id=1))
                self.assertEqual(caught.exception.trailing_metadata()["books"], "0")
            await server.stop(1)

        asyncio.run(main())

    def test_the_servicer_runs_on_tensorwires_own_server(self):
        import tensorwire

        server = tensorwire.Server(port=0)
        library_pb2_grpc.add_LibraryServicer_to_server(service.Library(), server)
        with server:
            self.assertEqual(library_pb2_grpc.Library.Import(iter([self.dune]), server.address, insecure=True).books, 1)

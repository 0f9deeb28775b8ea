import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.*;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.*;
import org.eclipse.jetty.server.Server;

/**
 * Apache's REST servlet over a JDBC catalog, on loopback. Arguments: PORT FOLDER [property=value...]
 *
 * <p>Tests share it, each through a door of its own: /DOOR/v1/... A POST to /DOOR/rules sets some of the door's rules, and a GET gives its counts.
 * Apache's servlet has none of these:
 *
 * <pre>
 * token    the bearer token that is demanded
 * client   ID:SECRET, which gets tokens at /DOOR/v1/oauth/tokens; setting it revokes those that were issued
 * vend     members to add to each table that is loaded or created, if the client asks for vended credentials
 * refuse   the status that every request gets, or 0
 * denied   the name of a table whose requests get a 403
 * commits  what becomes of the next commit that changes rows: Pass, Refuse (all of them), LoseReply, GatewayTimeout or Hold
 * </pre>
 */
public class IcebergCatalog {
    static final ObjectMapper JSON = new ObjectMapper();
    static final long LONGEST_HOLD_MILLIS = 600_000;

    static class Door {
        final ObjectNode rules = JSON.createObjectNode();
        final ObjectNode counts = JSON.createObjectNode();
        final Set<String> issued = new HashSet<>();
        int edits;

        synchronized void edit(ObjectNode changes) {
            rules.setAll(changes);
            if (changes.has("client")) issued.clear();
            edits++;
            notifyAll();
        }

        synchronized JsonNode rule(String name) {
            return rules.path(name);
        }

        synchronized void count(String name) {
            counts.put(name, counts.path(name).asInt() + 1);
        }

        synchronized String counts() {
            return counts.toString();
        }

        synchronized String issue() {
            var token = "issued-" + UUID.randomUUID();
            issued.add(token);
            count("tokens");
            return token;
        }

        synchronized boolean admits(String authorization) {
            if (!rules.has("token") && !rules.has("client")) return true;
            if (authorization == null || !authorization.startsWith("Bearer ")) return false;
            var token = authorization.substring("Bearer ".length());
            return issued.contains(token) || token.equals(rules.path("token").textValue());
        }

        /** A commit that is held waits here until the rules are edited. */
        synchronized String fateOfCommit() throws InterruptedException {
            var fate = rules.path("commits").asText("Pass");
            if (!fate.equals("Refuse")) rules.remove("commits");
            if (fate.equals("Hold")) {
                count("held");
                long end = System.currentTimeMillis() + LONGEST_HOLD_MILLIS;
                for (int seen = edits; edits == seen && System.currentTimeMillis() < end; ) wait(1000);
            }
            return fate;
        }
    }

    /** A request as Apache's servlet is to see it: with no door in its path, and with a body that has been read once already. */
    static class Inner extends HttpServletRequestWrapper {
        final String path;
        final byte[] body;

        Inner(HttpServletRequest request, String path) throws IOException {
            super(request);
            this.path = path;
            this.body = request.getInputStream().readAllBytes();
        }

        boolean changesRows() {
            var text = new String(body, StandardCharsets.UTF_8);
            return text.contains("\"add-snapshot\"") && !text.contains("\"replace\"");
        }

        @Override
        public String getRequestURI() {
            return path;
        }

        @Override
        public BufferedReader getReader() {
            return new BufferedReader(new StringReader(new String(body, StandardCharsets.UTF_8)));
        }
    }

    /** Keeps the body back. */
    static class Reply extends HttpServletResponseWrapper {
        final StringWriter body = new StringWriter();

        Reply(HttpServletResponse response) {
            super(response);
        }

        /** The servlet sets 500 after it has written an error with the right status, and counts on that being too late. */
        @Override
        public void setStatus(int status) {
            if (body.getBuffer().isEmpty()) super.setStatus(status);
        }

        @Override
        public PrintWriter getWriter() {
            return new PrintWriter(body);
        }
    }

    @SuppressWarnings("serial")
    static class Doors extends RESTCatalogServlet {
        final Map<String, Door> doors = new ConcurrentHashMap<>();

        Doors(RESTCatalogAdapter adapter) {
            super(adapter);
        }

        @Override
        protected void service(HttpServletRequest request, HttpServletResponse response) throws IOException {
            var parts = request.getRequestURI().split("/", 3);
            var door = doors.computeIfAbsent(parts[1], name -> new Door());
            var path = "/" + parts[2];
            if (path.equals("/rules")) {
                if (request.getMethod().equals("POST")) door.edit((ObjectNode) JSON.readTree(request.getInputStream()));
                send(response, 200, door.counts());
                return;
            }
            if (path.equals("/v1/oauth/tokens")) {
                issueToken(door, request, response);
                return;
            }
            var inner = new Inner(request, path);
            if (!door.admits(request.getHeader("Authorization"))) {
                refuse(door, response, 401);
            } else if (path.endsWith("/tables/" + door.rule("denied").asText())) {
                refuse(door, response, 403);
            } else if (door.rule("refuse").asInt() != 0) {
                refuse(door, response, door.rule("refuse").asInt());
            } else {
                try {
                    pass(door, inner, response);
                } catch (InterruptedException | ServletException error) {
                    throw new IOException(error);
                }
            }
        }

        void pass(Door door, Inner request, HttpServletResponse response)
                throws IOException, InterruptedException, ServletException {
            var fate = request.changesRows() ? door.fateOfCommit() : "Pass";
            if (fate.equals("Refuse")) {
                refuse(door, response, 403);
                return;
            }
            var reply = new Reply(response);
            super.service(request, reply);
            boolean isDone = reply.getStatus() == 200;
            if (fate.equals("Hold")) door.count(isDone ? "heldAndApplied" : "heldAndRejected");
            if (isDone && fate.equals("LoseReply")) {
                door.count("lost");
                ServletContextRequest.getServletContextRequest(request).getConnectionMetaData().getConnection().getEndPoint().close();
            } else if (isDone && fate.equals("GatewayTimeout")) {
                door.count("lost");
                send(response, 504, error(504, "CommitStateUnknownException", "the gateway gave up"));
            } else {
                send(response, reply.getStatus(), withCredentials(door, request, reply.body.toString()));
            }
        }
    }

    static String withCredentials(Door door, Inner request, String reply) throws IOException {
        var delegation = Objects.toString(request.getHeader("X-Iceberg-Access-Delegation"));
        boolean isCommit = request.getMethod().equals("POST") && !request.path.endsWith("/tables");
        if (isCommit || !delegation.contains("vended-credentials") || !reply.contains("\"metadata-location\"")) return reply;
        if (!(door.rule("vend") instanceof ObjectNode members)) return reply;
        door.count("vended");
        return ((ObjectNode) JSON.readTree(reply)).setAll(members).toString();
    }

    /** The client may name itself in the form or in a header, as RFC 6749 allows. */
    static void issueToken(Door door, HttpServletRequest request, HttpServletResponse response) throws IOException {
        var client = request.getParameter("client_id") + ":" + request.getParameter("client_secret");
        var header = request.getHeader("Authorization");
        if (header != null && header.startsWith("Basic ")) {
            client = new String(Base64.getDecoder().decode(header.substring("Basic ".length())), StandardCharsets.UTF_8);
        }
        var answer = JSON.createObjectNode();
        if ("client_credentials".equals(request.getParameter("grant_type")) && client.equals(door.rule("client").textValue())) {
            send(response, 200, answer.put("access_token", door.issue()).put("token_type", "bearer").put("expires_in", 3600).toString());
        } else {
            door.count("refused");
            send(response, 401, answer.put("error", "invalid_client").toString());
        }
    }

    static void refuse(Door door, HttpServletResponse response, int status) throws IOException {
        door.count("refused");
        send(response, status, error(status, status == 401 ? "NotAuthorizedException" : "ForbiddenException", "not for this principal"));
    }

    static String error(int status, String type, String message) {
        var answer = JSON.createObjectNode();
        answer.putObject("error").put("code", status).put("type", type).put("message", message);
        return answer.toString();
    }

    static void send(HttpServletResponse response, int status, String body) throws IOException {
        response.setStatus(status);
        response.setContentType("application/json");
        response.getOutputStream().write(body.getBytes(StandardCharsets.UTF_8));
    }

    public static void main(String[] args) throws Exception {
        var properties = new HashMap<>(Map.of("type", "jdbc", "uri", "jdbc:sqlite:" + args[1] + "/catalog.db?synchronous=OFF",
            "jdbc.schema-version", "V1", "jdbc.strict-mode", "true", "clients", "1"));
        for (var argument : Arrays.copyOfRange(args, 2, args.length)) {
            var property = argument.split("=", 2);
            properties.put(property[0], property[1]);
        }
        var catalog = CatalogUtil.buildIcebergCatalog("test", properties, new org.apache.hadoop.conf.Configuration());
        var context = new ServletContextHandler(ServletContextHandler.NO_SESSIONS);
        context.addServlet(new ServletHolder(new Doors(new RESTCatalogAdapter(catalog))), "/*");
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
        server.setHandler(context);
        server.start();
        server.join();
    }
}
